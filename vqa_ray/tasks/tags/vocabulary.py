"""The tags that a model knows."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import csr_array, diags_array

from vqa_ray.errors import UserError
from vqa_ray.tasks.tags.counts import Counts, most_frequent
from vqa_ray.tasks.tags.settings import Tags
from vqa_ray.tasks.tags.texts import Vectors


@dataclass(frozen=True)
class Vocabulary:
    tags: list[str]
    """In alphabetical order, which so breaks ties."""
    shares: NDArray[np.float64]
    """Of the training items, those whose captions hold each tag."""
    words: Vectors
    phrases: Vectors
    """The text tower's vectors, of width 0 without one."""

    @classmethod
    def fit(cls, references: pa.ChunkedArray, settings: Tags, encode: Callable[[list[str]], Vectors]) -> Self:
        holders, tagged = Counter[str](), Counter[str]()
        for words, matrix in Counts.in_parts(references, settings.stop_words):
            for total, held in (holders, matrix), (tagged, _tags_of(matrix, settings)):
                total.update(dict(zip(words, (held > 0).sum(0).tolist(), strict=True)))
        common = sorted((tag for tag in tagged if tagged[tag] >= settings.min_count), key=lambda t: (-tagged[t], t))
        if not (tags := sorted(common[: settings.size])):
            raise UserError(
                f"no word is a tag of {settings.min_count} training items; add data, or lower tags.min_count"
            )
        vectors = encode(tags)
        if not (known := vectors.any(1)).any():
            raise UserError("words.vectors holds none of the training tags")
        tags = [tags[place] for place in np.flatnonzero(known)]
        shares = np.array([holders[tag] for tag in tags]) / len(references)
        return cls(tags, shares, vectors[known], np.zeros((len(tags), 0), np.float16))

    @cached_property
    def places(self) -> dict[str, int]:
        return {tag: place for place, tag in enumerate(self.tags)}

    def commonest(self, count: int) -> list[str]:
        return [self.tags[place] for place in np.argsort(-self.shares, kind="stable")[:count]]

    def counts(self, references: pa.ChunkedArray) -> csr_array:
        return Counts.of(references).of_words(self.places)

    def weights(self, references: pa.ChunkedArray, settings: Tags) -> csr_array:
        """Each item's tags [items, tags], with weights that add up to 1 if it has any."""
        tags = _tags_of(self.counts(references), settings)
        tags = tags if settings.weighted else tags.sign()
        return diags_array(1 / tags.sum(1).clip(1)) @ tags


def _tags_of(counts: csr_array, settings: Tags) -> csr_array:
    return counts if settings.per_item == "all" else most_frequent(counts, settings.per_item)
