"""Bootstrap intervals."""

import numpy as np
from numpy.typing import NDArray

from vqa_ray.features.table import Indices
from vqa_ray.tasks.task import Scorer

RESAMPLES = 1000


def intervals(scorer: Scorer, statistics: NDArray[np.float64], media: Indices) -> dict[str, list[float]]:
    """Each score's 95% interval. Whole files are resampled, as questions about one are not independent."""
    files, owners = np.unique(media, return_inverse=True)
    by_file = np.zeros((len(files), statistics.shape[1]))
    np.add.at(by_file, owners, statistics)
    rng = np.random.default_rng(0)
    totals = np.array([by_file[rng.integers(len(files), size=len(files))].sum(0) for _ in range(RESAMPLES)])
    return {name: np.quantile(values, [0.025, 0.975]).tolist() for name, values in scorer.scores(totals).items()}
