"""The encoders that the task runs itself, on tags and on queries."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from vqa_ray.config import Precision, TextFeatures
from vqa_ray.encoders import Encoder, Tokens
from vqa_ray.encoders.weights import Weights
from vqa_ray.features.stream import Stream, pin_stream
from vqa_ray.tasks.tags.settings import TagsJob
from vqa_ray.workspace import Workspace

Vectors = NDArray[np.float16]


@dataclass(frozen=True)
class TextEncoders:
    words: Stream
    tower: Stream | None
    """The image encoder's text tower, if it has one and the job uses it."""

    @classmethod
    def pinned(cls, job: TagsJob, workspace: Workspace) -> Self:
        tower = pin_stream(TextFeatures(encoder=job.features.encoder), workspace) if job.words.grounded else None
        words = pin_stream(job.own_encoders["words"], workspace)
        return cls(words, tower if tower and tower.weights.has_text_tower else None)

    def saved(self, bundle: Path) -> dict[str, Any]:
        return {name: stream and asdict(stream.weights.copied(bundle)) for name, stream in vars(self).items()}

    @classmethod
    def of_bundle(cls, job: TagsJob, saved: dict[str, Any], bundle: Path) -> Self:
        words = Stream(job.own_encoders["words"], Weights.of(saved["words"], bundle))
        if not saved["tower"]:
            return cls(words, None)
        return cls(words, Stream(TextFeatures(encoder=job.features.encoder), Weights.of(saved["tower"], bundle)))


def encode(stream: Stream, texts: Sequence[str], precision: Precision) -> Vectors:
    return directions(_encoder(stream, precision)([text.encode() for text in texts]))


def directions(features: Sequence[Tokens]) -> Vectors:
    """Unit vectors [texts, width], or zeros for a text that has no vector."""
    vectors = np.concatenate(features).astype(np.float32)
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)).astype(np.float16)


@lru_cache(maxsize=2)
def _encoder(stream: Stream, precision: Precision) -> Encoder:
    """Loaded by the first text that needs it, as tagging needs none."""
    return stream.encoder(False, precision)
