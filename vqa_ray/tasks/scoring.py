"""What a task's metrics give. Scoring needs no torch."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray


class Scorer(Protocol):
    """Scores predictions for a fixed list of examples."""

    def statistics(self, predictions: Sequence[str]) -> NDArray[np.float64]:
        """Figures [examples, figures] that add up over examples, which lets any subset be scored."""

    def scores(self, totals: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
        """Each score [...] from summed statistics [..., figures]."""


def score(scorer: Scorer, predictions: Sequence[str]) -> dict[str, float]:
    return summarise(scorer, scorer.statistics(predictions))


def summarise(scorer: Scorer, statistics: NDArray[np.float64]) -> dict[str, float]:
    return {name: float(value) for name, value in scorer.scores(statistics.sum(0)).items()}
