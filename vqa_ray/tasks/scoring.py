"""What a task's metrics give. Scoring needs no torch."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

Statistics: TypeAlias = NDArray[np.float64] | csr_array


class Scorer(Protocol):
    """Scores predictions for a fixed list of examples."""

    def statistics(self, predictions: Sequence[Any]) -> Statistics:
        """Figures [examples, figures] that add up over examples, which lets any subset be scored."""

    def scores(self, totals: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
        """Each score [...] from summed statistics [..., figures]. It is NaN if it covers no example."""


def score(scorer: Scorer, predictions: Sequence[Any]) -> dict[str, float]:
    return summarise(scorer, scorer.statistics(predictions))


def summarise(scorer: Scorer, statistics: Statistics) -> dict[str, float]:
    return {name: float(np.nan_to_num(value)) for name, value in scorer.scores(statistics.sum(0)).items()}
