"""Which frames of a clip are taken, and how a picture becomes a square."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from vqa_ray.errors import MediaError

Frames = NDArray[np.uint8]

MAX_PIXELS = 250_000_000


def uniform_indices(total: int, count: int) -> list[int]:
    """The middle frame of each of `count` equal parts. A short clip repeats frames."""
    if not total:
        raise MediaError("the video has no frames")
    return [(2 * part + 1) * total // (2 * count) for part in range(count)]


@dataclass(frozen=True)
class Framing:
    """A square of `size` pixels, by stretching or by a centre crop. No size keeps the picture as it is."""

    size: int | None = None
    fit: Literal["stretch", "crop"] = "stretch"

    def scaled(self, width: int, height: int, pixel_aspect: float = 1.0) -> tuple[int, int]:
        """The width and height to scale a picture to, before `crop`."""
        if self.size is None:
            scaled = width, height
        elif self.fit == "stretch":
            scaled = self.size, self.size
        else:
            scale = self.size / min(width * pixel_aspect, height)
            scaled = round(width * pixel_aspect * scale), round(height * scale)
        if max(width * height, scaled[0] * scaled[1]) > MAX_PIXELS:
            raise MediaError(f"{width}x{height} is past the limit of {MAX_PIXELS:,} pixels")
        return scaled

    def crop(self, frames: Frames) -> Frames:
        """The centre of scaled `frames` [count, height, width, 3]."""
        if self.size is None:
            return frames
        top, left = ((side - self.size) // 2 for side in frames.shape[1:3])
        return frames[:, top : top + self.size, left : left + self.size]
