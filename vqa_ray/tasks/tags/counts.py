"""How often each item's captions hold each word."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.sparse import csr_array

from vqa_ray.tasks.tags.content import content_words

ITEMS_AT_ONCE = 8192


class Counts(NamedTuple):
    words: list[str]
    """In alphabetical order."""
    matrix: csr_array
    """[items, words]"""

    @classmethod
    def of(cls, references: pa.ChunkedArray, stop_words: Sequence[str] = ()) -> Self:
        """Python sees each distinct token once, and Arrow all the rest."""
        captions = references.combine_chunks()
        split = pc.utf8_split_whitespace(captions.flatten())
        items = pc.list_parent_indices(captions).take(pc.list_parent_indices(split)).to_numpy()
        tokens = split.flatten().dictionary_encode()
        unwanted = set(content_words(" ".join(stop_words)))
        spelt = [[w for w in content_words(token) if w not in unwanted] for token in tokens.dictionary.to_pylist()]
        words = sorted({word for token in spelt for word in token})
        places = {word: place for place, word in enumerate(words)}
        pairs = [(token, places[word]) for token, within in enumerate(spelt) for word in within]
        by_item = _tally(items, tokens.indices.to_numpy(), (len(captions), len(spelt)))
        return cls(words, by_item @ _tally(*_columns(pairs), (len(spelt), len(words))))

    @classmethod
    def in_parts(cls, references: pa.ChunkedArray, stop_words: Sequence[str]) -> Iterator[Self]:
        for start in range(0, len(references), ITEMS_AT_ONCE):
            yield cls.of(references.slice(start, ITEMS_AT_ONCE), stop_words)

    def of_words(self, places: Mapping[str, int]) -> csr_array:
        """[items, `places`], whichever words these items hold."""
        pairs = [(own, places[word]) for own, word in enumerate(self.words) if word in places]
        return self.matrix @ _tally(*_columns(pairs), (len(self.words), len(places)))


def are_wordless(references: pa.ChunkedArray, stop_words: Sequence[str] = ()) -> NDArray[np.bool_]:
    return np.concatenate([counts.matrix.sum(1) == 0 for counts in Counts.in_parts(references, stop_words)])


def most_frequent(counts: csr_array, most: int) -> csr_array:
    """Only the `most` highest counts of each item. Of equal ones, those in the first columns."""
    entries = counts.tocoo()
    order = np.lexsort([entries.col, -entries.data, entries.row])
    kept = order[np.arange(len(order)) - counts.indptr[entries.row[order]] < most]
    return csr_array((entries.data[kept], (entries.row[kept], entries.col[kept])), counts.shape)


def _columns(pairs: list[tuple[int, int]]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    firsts, seconds = np.array(pairs, np.int64).reshape(-1, 2).T
    return firsts, seconds


def _tally(rows: NDArray[np.integer], columns: NDArray[np.integer], shape: tuple[int, int]) -> csr_array:
    return csr_array((np.ones(len(rows)), (rows, columns)), shape)
