"""Sentences as sparse counts of their 1- to 4-grams."""

from collections.abc import Iterator, Sequence
from itertools import chain, count

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

ORDERS = 4

Integers = NDArray[np.int64]


def ngrams(words: Integers, lengths: Sequence[int]) -> Iterator[tuple[Integers, Integers, Integers]]:
    """For each order, the start, sentence and number of each n-gram in `words`, sentences of `lengths` end to end."""
    sentences = np.repeat(np.arange(len(lengths)), lengths)
    starts, grams, base = np.arange(len(words)), words, words.max(initial=0) + 1
    ends = np.cumsum(lengths, dtype=np.int64)[sentences]
    for order in range(ORDERS):
        if order:  # An n-gram is the shorter one that starts at the same word, and one more word.
            longer = starts + order < ends[starts]
            starts = starts[longer]
            _, grams = np.unique(grams[longer] * base + words[starts + order], return_inverse=True)
        yield starts, sentences[starts], grams


def ngram_counts(sentences: Sequence[Sequence[str]]) -> list[csr_array]:
    """For each order, how often each n-gram occurs in each sentence [sentences, n-grams]."""
    numbers = dict(zip(dict.fromkeys(chain.from_iterable(sentences)), count()))
    words = np.fromiter(map(numbers.__getitem__, chain.from_iterable(sentences)), np.int64)
    return [
        csr_array((np.ones(len(rows)), (rows, grams)), shape=(len(sentences), grams.max(initial=0) + 1))
        for _, rows, grams in ngrams(words, list(map(len, sentences)))
    ]
