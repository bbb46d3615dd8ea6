"""Consensus, or minimum Bayes risk: the captions that a jury of other captions would score highest."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from vqa_ray.tasks.caption.metrics import CIDER_SIGMA
from vqa_ray.tasks.caption.ngrams import ngrams
from vqa_ray.tasks.caption.vocabulary import Caption

RARITY_PER_WORD = 0.5

Vote = tuple[Caption, float]
"""A juror, and its weight."""


def rank(candidates: Sequence[Caption], votes: Sequence[Vote], rarity: NDArray[np.float32]) -> list[Caption]:
    """The distinct `candidates`, best first, by a CIDEr in which an n-gram weighs a little over its rarest word."""
    distinct = list(dict.fromkeys(candidates))
    jurors, weights = zip(*votes, strict=True)
    lengths = list(map(len, captions := [*distinct, *jurors]))
    words = np.fromiter(chain.from_iterable(captions), np.int64)
    similarity = np.zeros((len(distinct), len(jurors)))
    for order, (starts, rows, grams) in enumerate(ngrams(words, lengths)):
        rarest = rarity[words[starts[:, None] + np.arange(order + 1)]].max(1) + RARITY_PER_WORD * order
        columns = np.zeros(grams.max(initial=0) + 1)
        columns[grams] = rarest
        vectors = csr_array((rarest, (rows, grams)), shape=(len(captions), len(columns)), dtype=np.float64)
        norms = np.sqrt(vectors.power(2).sum(1)) + 1e-9
        ours, theirs = vectors[: len(distinct)], vectors[len(distinct) :]
        ours.data = columns[ours.indices]  # A repeat lengthens a candidate's vector, and earns nothing.
        similarity += (ours @ theirs.T).toarray() / norms[: len(distinct), None] / norms[len(distinct) :]
    gaps = np.subtract.outer(lengths[: len(distinct)], lengths[len(distinct) :])
    merits = (similarity * np.exp(-(gaps**2) / (2 * CIDER_SIGMA**2))) @ weights
    # Rounding lets the first of equals win on any hardware.
    return [distinct[row] for row in np.argsort(-merits.round(6), kind="stable")]
