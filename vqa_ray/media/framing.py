"""How a picture becomes a square."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from vqa_ray.errors import MediaError

MAX_ASPECT = 200
"""Of a picture that is cropped: scaled, a sliver grows without bound."""

Frames = NDArray[np.uint8]


@dataclass(frozen=True)
class Framing:
    """A square of `size` pixels, by stretching or by a centre crop. No size keeps the picture as it is."""

    size: int | None = None
    fit: Literal["stretch", "crop"] = "stretch"
    interpolation: str = "BICUBIC"
    """A filter that Pillow and FFmpeg both have."""
    exact: bool = False
    """Whether an image must be rounded as Pillow rounds it."""

    def scaled(self, width: int, height: int, pixel_aspect: float = 1.0) -> tuple[int, int]:
        """The width and height to scale a picture to, before `crop`."""
        if self.size is None:
            return width, height
        if self.fit == "stretch":
            return self.size, self.size
        shown = width * pixel_aspect
        longer = int(self.size * max(shown, height) / min(shown, height))  # Rounded down, as in transformers.
        if longer > MAX_ASPECT * self.size:
            raise MediaError(f"{width}x{height} is past the limit of {MAX_ASPECT} to 1 for a picture that is cropped")
        return (longer, self.size) if shown > height else (self.size, longer)

    def crop(self, frames: Frames) -> Frames:
        """The centre of scaled `frames` [count, height, width, 3]."""
        if self.size is None or self.fit == "stretch":
            return frames
        top, left = ((side - self.size) // 2 for side in frames.shape[1:3])
        return frames[:, top : top + self.size, left : left + self.size].copy()  # A view would keep the rest.
