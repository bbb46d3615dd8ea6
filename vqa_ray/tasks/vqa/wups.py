"""WUPS (Malinowski and Fritz, 2014): accuracy with partial credit for answers that are near in WordNet."""

from collections.abc import Sequence
from functools import cache
from math import prod

import numpy as np
from numpy.typing import NDArray

from vqa_ray.tasks.vqa.normalise import unordered

THRESHOLDS = {"wups09": 0.9, "wups00": 0.0}
BELOW_THRESHOLD = 0.1


@cache
def available() -> bool:
    try:
        from nltk.corpus import wordnet

        wordnet.ensure_loaded()
    except ImportError, LookupError:
        return False
    return True


def scores(predictions: Sequence[str], truths: Sequence[str]) -> list[NDArray[np.float64]]:
    """Each prediction's score, at each of the `THRESHOLDS`."""
    pairs = [[unordered(answer).split(", ") for answer in pair] for pair in zip(predictions, truths, strict=True)]
    return [np.array([min(_within(a, b, t), _within(b, a, t)) for a, b in pairs]) for t in THRESHOLDS.values()]


def _within(words: list[str], others: list[str], threshold: float) -> float:
    nearest = (max(similarity(word, other) for other in others) for word in words)
    return prod(value if value >= threshold else BELOW_THRESHOLD * value for value in nearest)


@cache
def similarity(word: str, other: str) -> float:
    """Wu and Palmer's, between the nearest of the two words' senses as nouns."""
    from nltk.corpus import wordnet

    if word == other:
        return 1.0
    senses, others = (wordnet.synsets(noun, wordnet.NOUN) for noun in (word, other))
    return max((sense.wup_similarity(near) or 0.0 for sense in senses for near in others), default=0.0)
