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
        column, counts = examples["media_key" if stream.picture else name].combine_chunks(), None
        if pa.types.is_list(column.type):
            column, counts = column.flatten(), pc.list_value_length(column).fill_null(0).to_numpy().astype(np.int64)
        distinct = column.dictionary_encode()
        values, places = distinct.dictionary.to_pylist(), distinct.indices.to_numpy().astype(np.int64)
        if stream.picture:
            paths = examples["path"].take(np.unique(places, return_index=True)[1]).to_pylist()
            return cls(dict(zip(values, paths, strict=True)), places)
        return cls({content_key(text.encode()): text for text in values}, places, counts)

    def owners(self, keys: Container[str]) -> list[tuple[int, str]]:
        """Each example that has one of `keys`, with that key."""
        listed = list(self.sources)
        found = np.flatnonzero(np.array([key in keys for key in listed], bool)[self.places])
        rows = found if self.counts is None else np.searchsorted(self.counts.cumsum(), found, "right")
        return [(row, listed[place]) for row, place in zip(rows.tolist(), self.places[found], strict=True)]
