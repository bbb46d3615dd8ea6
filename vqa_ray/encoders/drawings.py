"""Pictures on which to calibrate an encoder. They are drawn, so that no file's features depend on other files."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter


def drawing(seed: int, size: int) -> NDArray[np.uint8]:
    """From two to a thousand shapes and words, each smaller than the last, with some blur and noise [size, size, 3]."""
    rng = np.random.default_rng(seed)
    picture, saturation = Image.new("RGB", (size, size), tuple(rng.integers(256, size=3))), rng.random()
    draw = ImageDraw.Draw(picture)
    for rank in range(1, int(2 ** rng.uniform(1, 10))):
        radii, centre = size / 2 / rank**0.5 * rng.uniform(0.3, 1, 2), rng.uniform(0, size, 2)
        colour = tuple((saturation * rng.uniform(0, 255, 3) + (1 - saturation) * rng.uniform(0, 255)).astype(int))
        if kind := rng.integers(5):
            (draw.ellipse if kind % 2 else draw.rectangle)([*(centre - radii), *(centre + radii)], colour)
        else:
            word = "".join(map(chr, rng.integers(65, 123, 5)))
            draw.text((centre[0], centre[1]), word, colour, font_size=max(8, radii[0] / 2))
    blurred = np.asarray(picture.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1.5))))
    return np.clip(blurred + rng.normal(0, rng.uniform(0, 8), (size, size, 1)), 0, 255).astype(np.uint8)
