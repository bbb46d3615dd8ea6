"""Sentences as sparse counts of their 1- to 4-grams."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from scipy.sparse import csr_array

ORDERS = 4


def ngram_counts(sentences: Sequence[Sequence[str]]) -> list[csr_array]:
    """For each order, how often each n-gram occurs in each sentence [sentences, n-grams]."""
    ids: dict[str, int] = {}
    words = np.array([ids.setdefault(word, len(ids)) for word in chain.from_iterable(sentences)], np.int64)
    rows = np.repeat(np.arange(len(sentences)), [len(sentence) for sentence in sentences])
    grams = np.zeros_like(words)
    counts = []
    for order in range(ORDERS):
        # An n-gram is the shorter one that starts at the same word, and one more word.
        starts = max(len(words) - order, 0)
        distinct, grams = np.unique(grams[:starts] * len(ids) + words[order:], return_inverse=True)
        whole = rows[:starts] == rows[order:]
        places = rows[:starts][whole], grams[whole]
        counts.append(csr_array((np.ones(whole.sum()), places), shape=(len(sentences), max(len(distinct), 1))))
    return counts
