"""Bootstrap intervals."""

import numpy as np
from numpy.typing import NDArray

from vqa_ray.tasks.scoring import Scorer

RESAMPLES = 1000


def resampled(
    scorer: Scorer, statistics: NDArray[np.float64], media: NDArray[np.int64]
) -> dict[str, NDArray[np.float64]]:
    """Each score on each resample. Whole files are drawn, as questions about one are not independent.

    The same `media` give the same draws, so that two models' results are paired.
    """
    files, owners = np.unique(media, return_inverse=True)
    by_file = np.zeros((len(files), statistics.shape[1]))
    np.add.at(by_file, owners, statistics)
    rng = np.random.default_rng(0)
    draws = (np.bincount(rng.integers(len(files), size=len(files)), minlength=len(files)) for _ in range(RESAMPLES))
    return scorer.scores(np.array([times @ by_file for times in draws]))


def interval(scores: NDArray[np.float64]) -> list[float]:
    """The central 95% of resampled `scores`."""
    return np.quantile(scores, [0.025, 0.975]).tolist()


def beats(ours: NDArray[np.float64], theirs: NDArray[np.float64]) -> bool:
    """Whether `ours` is ahead in 95% of paired resamples. A model that ignores the media leads in half."""
    return bool((ours > theirs).mean() >= 0.95)
