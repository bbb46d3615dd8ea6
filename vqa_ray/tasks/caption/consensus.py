"""Consensus decoding: of many sampled captions, the one that the others would score highest."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from vqa_ray.tasks.caption.metrics import CIDER_SIGMA
from vqa_ray.tasks.caption.ngrams import ORDERS

RARITY_PER_WORD = 0.5


def consensus(captions: Sequence[Sequence[int]], rarity: NDArray[np.float32]) -> Sequence[int]:
    """The caption most like the rest, by a CIDEr in which an n-gram weighs as its rarest word, and a little more."""
    draws = Counter(map(tuple, captions))
    distinct, weights = list(draws), rarity.tolist()
    similarity = np.zeros((len(distinct), len(distinct)))
    for order in range(1, ORDERS + 1):
        columns: dict[tuple[int, ...], int] = {}
        places = [
            (row, columns.setdefault(caption[start : start + order], len(columns)))
            for row, caption in enumerate(distinct)
            for start in range(len(caption) - order + 1)
        ]
        vectors = np.zeros((len(distinct), len(columns)))
        if places:
            vectors[*zip(*places, strict=True)] = 1
        vectors *= [max(weights[word] for word in gram) + RARITY_PER_WORD * (order - 1) for gram in columns]
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9
        similarity += vectors @ vectors.T
    lengths = np.array([len(caption) for caption in distinct])
    similarity *= np.exp(-((lengths - lengths[:, None]) ** 2) / (2 * CIDER_SIGMA**2))
    # A draw does not vote for itself. Rounding lets the first of equals win on any hardware.
    return distinct[(similarity @ list(draws.values()) - similarity.diagonal()).round(6).argmax()]
