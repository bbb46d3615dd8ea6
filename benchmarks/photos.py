"""From a JPEG to a normalised tensor, on one core: ours beside Pillow and transformers' processor."""

from argparse import Namespace
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image

from benchmarks import footage
from benchmarks.timing import Work, check, race, report
from vqa_ray import media
from vqa_ray.config import ImageFeatures
from vqa_ray.encoders.pixels import Statistics, normalise
from vqa_ray.media.files import media_files, read_media

MOST_PHOTOS = 200
LEVELS = 8
"""By which a picture can differ on average: ours has JPEG's own decoder shrink it first."""


def ours(paths: list[Path]) -> Work:
    torch.set_num_threads(1)
    picture, statistics = ImageFeatures(), Statistics([0.5] * 3, [0.5] * 3)

    def decoded(path: Path) -> torch.Tensor:
        return torch.tensor(media.decode(read_media(path), picture))

    return lambda: [normalise(decoded(path), statistics).numpy() for path in paths]


def theirs(paths: list[Path]) -> Work:
    torch.set_num_threads(1)
    process = partial(transformers.SiglipImageProcessor(), return_tensors="pt")
    return lambda: [process(Image.open(path).convert("RGB")).pixel_values.numpy() for path in paths]


def measure(options: Namespace) -> None:
    cases = {
        "as given": media_files(options.photos)[:MOST_PHOTOS],
        "12 megapixels": footage.large_photos(options.photos, options.folder),
    }
    for case, paths in cases.items():
        sides = {side.__name__: partial(side, paths) for side in (ours, theirs)}
        own, peer = race(sides, len(paths), 3 * options.rounds, cores=1).values()
        worst = 127.5 * abs(np.array(own.output) - peer.output).mean((1, 2, 3, 4)).max()
        check(worst < LEVELS, f"{case}: a picture by {worst:.1f} levels")
        report(f"JPEG to tensor, {case}", "images/s", own, "Pillow and the processor", peer)
