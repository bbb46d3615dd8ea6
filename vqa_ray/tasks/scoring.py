"""What a task's metrics give. Scoring needs no torch."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

type Statistics = NDArray[np.float64] | csr_array

DENSE_ROWS = 8192


class Scorer(Protocol):
    """Scores predictions for a fixed list of examples."""

    def statistics(self, predictions: Sequence[Any]) -> Statistics:
        """Figures [examples, figures] that add up over examples, which lets any subset be scored."""

    def scores(self, totals: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
        """Each score [...] from summed statistics [..., figures]. It is NaN if it covers no example."""


def score(scorer: Scorer, predictions: Sequence[Any]) -> dict[str, float]:
    return summarise(scorer, scorer.statistics(predictions))


def by_example(scorer: Scorer, statistics: Statistics, name: str) -> NDArray[np.float64]:
    """The score of that `name`, of each example by itself."""
    parts = (csr_array(statistics[start : start + DENSE_ROWS]) for start in range(0, statistics.shape[0], DENSE_ROWS))
    return np.concatenate([scorer.scores(part.toarray())[name] for part in parts])


def summarise(scorer: Scorer, statistics: Statistics) -> dict[str, float]:
    return {name: float(np.nan_to_num(value)) for name, value in scorer.scores(statistics.sum(0)).items()}
