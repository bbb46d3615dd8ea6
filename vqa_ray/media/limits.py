"""How large a picture, and how long a video, is decoded."""

from typing import NamedTuple

from vqa_ray.errors import MediaError

MAX_PIXELS = 250_000_000


class MediaLimits(NamedTuple):
    image_pixels: int = MAX_PIXELS
    frame_pixels: int = 100_000_000  # 12K video has 80 million.
    seconds: float = 24 * 60 * 60


WIDEST = MediaLimits()


def check_pixels(width: int, height: int, limit: int) -> None:
    if width * height > limit:
        raise MediaError(f"{width}x{height} is past the limit of {limit:,} pixels")


def check_seconds(seconds: float, limit: float) -> None:
    if seconds > limit:
        raise MediaError(f"a duration of {seconds:,.0f} s is past the limit of {limit:,.0f} s")
