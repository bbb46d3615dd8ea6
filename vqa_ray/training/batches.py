"""The order in which an epoch visits its samples."""

from math import ceil

import numpy as np

from vqa_ray.config import Train
from vqa_ray.features.inputs import Indices

SMALLEST_BATCH = 4


def batch_size_for(samples: int, settings: Train) -> int:
    return min(settings.batch_size, max(SMALLEST_BATCH, samples // settings.min_batches))


def plan_epoch(media: Indices, batch_size: int, group_size: int, rng: np.random.Generator | None) -> list[Indices]:
    """Batches that hold every sample once, in shuffled groups of up to `group_size` samples of one file.

    A group shares its file's keys and values: larger groups are faster, and make batches less varied.
    With no `rng`, the samples keep their order.
    """
    order = np.arange(len(media))
    if rng:
        # Files are numbered as they come, so that the plan does not depend on where their features lie.
        _, firsts, owners = np.unique(media, return_index=True, return_inverse=True)
        files = firsts[owners]
        order = np.lexsort((rng.random(len(files)), files))
        place_in_file = np.arange(len(files)) - np.searchsorted(files[order], files[order])
        groups = np.cumsum(place_in_file % group_size == 0) - 1
        order = order[np.argsort(rng.permutation(groups[-1] + 1)[groups], kind="stable")]
    # Even batches: a short last one would take a full step on a few samples.
    return np.array_split(order, ceil(len(media) / batch_size))
