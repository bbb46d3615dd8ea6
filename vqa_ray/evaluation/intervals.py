"""Bootstrap intervals."""

from itertools import batched

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from vqa_ray.tasks.scoring import Scorer, Statistics

RESAMPLES = 1000
RESAMPLES_AT_ONCE = 50
ROUNDING = 1e-9
"""A mean over shuffles can fall this far short of the equal scores that it is made of."""


def resampled(scorer: Scorer, statistics: Statistics, media: NDArray[np.int64]) -> dict[str, NDArray[np.float64]]:
    """Each score on each resample. Whole files are drawn, as questions about one are not independent.

    The same `media` give the same draws, so that two models' results are paired.
    """
    files, owners = np.unique(media, return_inverse=True)
    by_file = (csr_array((np.ones(len(owners)), (owners, np.arange(len(owners))))) @ csr_array(statistics)).toarray()
    rng = np.random.default_rng(0)
    draws = (np.bincount(rng.integers(len(files), size=len(files)), minlength=len(files)) for _ in range(RESAMPLES))
    batches = (np.array(batch, float) for batch in batched(draws, RESAMPLES_AT_ONCE, strict=True))
    return scorer.scores(np.concatenate([times @ by_file for times in batches]))


def interval(scores: NDArray[np.float64]) -> list[float]:
    """The central 95% of resampled `scores`, of those that hold any example of their kind."""
    defined = scores[~np.isnan(scores)]
    return np.quantile(defined, [0.025, 0.975]).tolist() if len(defined) else [0.0, 1.0]


def beats(ours: NDArray[np.float64], theirs: NDArray[np.float64]) -> bool:
    """Whether `ours` is ahead in 95% of paired resamples. A model that ignores the media leads in half."""
    return bool((ours > theirs + ROUNDING).mean() >= 0.95)
