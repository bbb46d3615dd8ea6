"""The joint space: where a file or a text lies, and how well the two match."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from vqa_ray.tasks.tags.settings import Metric, ThirdView
from vqa_ray.tasks.tags.texts import Vectors
from vqa_ray.tasks.tags.vocabulary import Vocabulary

# Typical points have a length of 1. One that is far out along an ill-determined axis must still fit float16.
MAX_LENGTH = 100


class Choice(NamedTuple):
    """One value for each of the `space` options."""

    ridge: float
    components: int
    power: float
    metric: Metric
    third_view: ThirdView
    grounding: float
    frequency: float


class Projection(nn.Module):
    mean: Tensor
    axes: Tensor
    """[width, components]"""

    def __init__(self, mean: np.ndarray, axes: np.ndarray, metric: Metric) -> None:
        super().__init__()
        self.metric = metric
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32))
        self.register_buffer("axes", torch.tensor(np.ascontiguousarray(axes), dtype=torch.float32))

    def forward(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """The place [rows, components] of `vectors`, and half its squared length [rows, 1]."""
        place = (vectors - self.mean) @ self.axes
        place = normalize(place) if self.metric == "cosine" else place.renorm(2, 0, MAX_LENGTH)
        return place, place.square().sum(1, keepdim=True) / 2


class Space(nn.Module):
    """A match is 1 - |file - text|² / 2, which for unit vectors is their cosine.

    Points carry their lengths in two more columns, so that under either metric a match is one product. Any columns
    after those are the direction in the two-tower encoder's own space.
    """

    centre: Tensor
    """Of the text tower's vectors for the tags."""
    tags: Tensor
    """Their points [tags, width]."""
    commonness: Tensor
    """What each tag's score gains by being common."""

    def __init__(self, choice: Choice, media: Projection, words: Projection, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.media, self.words = media, words
        self.register_buffer("centre", torch.tensor(vocabulary.phrases).float().mean(0))
        self.register_buffer("tags", self.texts(vocabulary.words, vocabulary.phrases, choice.grounding))
        self.register_buffer("commonness", choice.frequency * torch.tensor(vocabulary.shares).log().float())

    def files(self, features: Tensor) -> Tensor:
        """The points, in float16, of pooled `features` [files, width]."""
        features = features.to(self.centre.device)
        place, square = self.media(features)
        direction = [normalize(features - self.media.mean)] if len(self.centre) else []
        return torch.cat([place, 1 - square, torch.ones_like(square), *direction], 1).half()

    def texts(self, words: Vectors, phrases: Vectors, grounding: float) -> Tensor:
        """The points of texts with those vectors. The tower has the share `grounding` of their matches."""
        vectors, directions = (torch.tensor(each).to(self.centre) for each in (words, phrases))
        grounding = grounding if len(self.centre) else 0
        place, square = self.words(vectors)
        known = vectors.any(1, keepdim=True)
        learnt = known * torch.cat([place, torch.ones_like(square), -square], 1)
        return torch.cat([(1 - grounding) * learnt, grounding * normalize(directions - self.centre)], 1)

    def matches(self, files: Tensor, texts: Tensor) -> Tensor:
        return files.to(texts) @ texts.T

    def forward(self, files: Tensor) -> Tensor:
        """Each tag's score [files, tags] for the points `files`."""
        return self.matches(files, self.tags) + self.commonness

    def best_tags(self, files: Tensor, count: int) -> torch.return_types.topk:
        """The scores and places [files, up to `count`] of the tags that suit the points `files`, best first."""
        return self(files).topk(min(count, len(self.tags)))
