"""Which frames of a clip are taken."""

from collections.abc import Sequence

import numpy as np

from vqa_ray.errors import MediaError
from vqa_ray.media.framing import Frames

CANDIDATES_PER_FRAME = 4
THUMBNAIL_SIDE = 16


def uniform_indices(total: int, count: int) -> list[int]:
    """The middle frame of each of `count` equal parts. A short clip repeats frames."""
    if not total:
        raise MediaError("the video has no frames")
    return [(2 * part + 1) * total // (2 * count) for part in range(count)]


def nearest_keyframes(keyframes: Sequence[int], total: int, count: int) -> list[int]:
    """For each of the `uniform_indices`, the nearest of the ascending `keyframes`."""
    halfway = (np.array(keyframes[1:]) + keyframes[:-1]) / 2
    return [keyframes[index] for index in np.searchsorted(halfway, uniform_indices(total, count)).tolist()]


def most_distinct(frames: Frames, count: int) -> Frames:
    """In their order, the most typical of `frames` and then, each in turn, the one least like any taken before."""
    step = max(frames.shape[1] // THUMBNAIL_SIDE, 1)
    edges = np.arange(0, frames.shape[1], step)
    rows = np.add.reduceat(frames, edges, 1, np.int32)
    thumbnails = np.add.reduceat(rows, edges, 2).reshape(len(frames), -1)
    distances = np.stack([abs(thumbnails - thumbnail).sum(1) for thumbnail in thumbnails])
    taken = [distances.sum(1).argmin()]
    while len(taken) < count:
        taken.append(distances[taken].min(0).argmax())
    return frames[np.sort(taken)]
