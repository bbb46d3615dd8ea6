"""What a stream reads of some examples: their files, one text each, or a list of texts each."""

from collections.abc import Container
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from vqa_ray.features.keys import content_key
from vqa_ray.features.stream import Stream

Indices = NDArray[np.int64]


class Inputs(NamedTuple):
    sources: dict[str, str]
    """Each distinct path or text, by its key in the store."""
    places: Indices
    """Which of those each example has, or each text of the examples' lists."""
    counts: Indices | None = None
    """The lengths of those lists."""

    @classmethod
    def of(cls, examples: pa.Table, name: str, stream: Stream) -> Self:
        if stream.picture:
            keys, places = distinct(examples["media_key"])
            paths = examples["path"].take(np.unique(places, return_index=True)[1]).to_pylist()
            return cls(dict(zip(keys, paths, strict=True)), places)
        column = examples[name]
        counts = _lengths(column) if pa.types.is_list(column.type) else None
        texts, places = distinct(column if counts is None else pc.list_flatten(column))
        return cls({content_key(text.encode()): text for text in texts}, places, counts)

    def owners(self, keys: Container[str]) -> list[tuple[int, str]]:
        """Each example that has one of `keys`, with that key."""
        listed = list(self.sources)
        found = np.flatnonzero(np.array([key in keys for key in listed], bool)[self.places])
        rows = found if self.counts is None else np.searchsorted(self.counts.cumsum(), found, "right")
        return [(row, listed[place]) for row, place in zip(rows.tolist(), self.places[found], strict=True)]


def distinct(column: pa.ChunkedArray) -> tuple[list[str], Indices]:
    """The distinct texts of `column` as they come, and which of them each row has."""
    encoded = column.combine_chunks().dictionary_encode()
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy().astype(np.int64)


def spread(lists: pa.ChunkedArray) -> tuple[list[str], Indices, Indices]:
    """The distinct texts of `lists`, which of them each item is, and the row that it is in."""
    return *distinct(pc.list_flatten(lists)), np.repeat(np.arange(len(lists)), _lengths(lists))


def _lengths(lists: pa.ChunkedArray) -> Indices:
    return pc.list_value_length(lists).fill_null(0).to_numpy().astype(np.int64)
