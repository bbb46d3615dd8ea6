"""From decoded frames to what a backbone reads."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

# A CPU is fastest while a batch's activations stay in its cache.
FRAME_BATCH_PIXELS = {"cpu": 4 * 224**2, "cuda": 128 * 224**2}


class Statistics(NamedTuple):
    """Of each channel, for values from 0 to 1."""

    mean: Sequence[float]
    std: Sequence[float]


def frames_of(pixels: bytes, size: int) -> NDArray[np.uint8]:
    return np.frombuffer(pixels, np.uint8).reshape(-1, size, size, 3)


def normalise(frames: Tensor, statistics: Statistics) -> Tensor:
    """[..., 3, height, width] from uint8 `frames` [..., height, width, 3]."""
    scale, shift = _affine(*map(tuple, statistics), frames.shape[-2], frames.device)
    return torch.addcmul(shift, frames, scale).movedim(-1, -3)


@cache
def _affine(mean: tuple[float, ...], std: tuple[float, ...], width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """For a whole row [width, 3], since a loop over three channels is not vectorised."""
    rows = torch.tensor([mean, std])[:, None].expand(2, width, 3).contiguous().to(device)
    return 1 / (255 * rows[1]), -rows[0] / rows[1]
