"""A projection: from MSR-VTT's raw clips to the best of 12 settings of the VideoMAE system, by stages that are timed.

The settings are three token periods by four numbers of heads, and each trains for as many epochs on both sides.
The original works in float32, decodes every frame, encodes again for each period and scores each setting on test.
Ours encodes once, captions the validation clips after each epoch, and the test clips with the winner.
"""

from argparse import Namespace
from functools import partial
from pathlib import Path

import av
import numpy as np
import torch

from benchmarks import caption_training as training
from benchmarks.encoding import TransformersEncoder, our_encoder, random_videomae
from benchmarks.generation import original
from benchmarks.jobs import cosine
from benchmarks.padded import PaddedCaptioner
from benchmarks.timing import Laps, Side, Work, check, race, report
from vqa_ray.config import Precision
from vqa_ray.media.files import media_files, read_media
from vqa_ray.media.selection import uniform_indices
from vqa_ray.tasks.caption.decoding import decode
from vqa_ray.tasks.caption.settings import Decode

CLIPS, TRAINING_CAPTIONS, VALIDATION_CLIPS, TEST_CLIPS = 10_000, 65_130, 497, 2990
PERIODS, HEADS, EPOCHS = (8, 16, 32), (2, 3, 4, 6), 10
SETTINGS = len(PERIODS) * len(HEADS)
TIMED_CLIPS, CAPTIONED_CLIPS = 2, 8


def has_square_pixels(path: Path) -> bool:
    """The original ignores other shapes, and so would crop another picture."""
    with av.open(path) as container:
        return (container.streams.video[0].sample_aspect_ratio or 1) == 1


def our_encoding(precision: Precision, folder: Path, paths: list[Path]) -> Work:
    stream, encoder = our_encoder(folder, precision)
    return lambda: encoder([stream.decode(read_media(path)) for path in paths])


def their_encoding(folder: Path, paths: list[Path]) -> Work:
    def frames_of(path: Path) -> list[np.ndarray]:
        with av.open(path) as container:
            frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
        return [frames[index] for index in uniform_indices(len(frames), 16)]

    encoder = TransformersEncoder(folder, bf16=False)
    return lambda: [encoder([frames_of(path)])[0] for path in paths]


def captioning(is_ours: bool, annotations: Path | None) -> Work:
    """The model is not trained and so ends no caption early, which costs only ours anything."""
    task, _, features, _, model, _ = training.set_up(annotations, "float32", training.TOKENS)
    clips, padded = features["media"].stacked()[:CAPTIONED_CLIPS], PaddedCaptioner(model, task.job.model)
    if is_ours:
        return torch.no_grad()(lambda: decode(model.eval(), clips, Decode(method="greedy"), task.rarity))
    return torch.no_grad()(lambda: original(padded.to(clips.device).eval(), clips, model.max_tokens))


def measure(options: Namespace) -> None:
    hours: dict[str, np.ndarray] = {}

    def stage(sides: dict[str, Side], timed: int, ours: float, theirs: float) -> dict[str, Laps]:
        """Adds the hours that it takes each side for the whole amount."""
        laps = race(sides, timed, options.rounds)
        for name, side in laps.items():
            hours[name] = hours.get(name, 0) + (theirs if name == "original" else ours) / np.array(side.rates) / 3600
        return laps

    def ours(side: Side, *arguments: object) -> dict[str, Side]:
        return {precision: partial(side, precision, *arguments) for precision in ("auto", "float32")}

    given = random_videomae(options.folder), [*filter(has_square_pixels, media_files(options.clips))][:TIMED_CLIPS]
    sides = ours(our_encoding, *given) | {"original": partial(their_encoding, *given)}
    laps = stage(sides, len(given[1]), CLIPS, len(PERIODS) * CLIPS)
    check((alike := cosine(laps["auto"].output, laps["original"].output)) > 0.98, f"a cosine of {alike:.3f}")
    captions = len(HEADS) * EPOCHS * TRAINING_CAPTIONS
    for period in PERIODS:
        given = options.annotations, 1568 // period
        sides = ours(training.ours, *given) | {"original": partial(training.padded, "float32", *given)}
        stage(sides, training.STEPS * training.BATCH, captions, captions)
    sides = {name: partial(captioning, name != "original", options.annotations) for name in hours}
    stage(sides, CAPTIONED_CLIPS, SETTINGS * EPOCHS * VALIDATION_CLIPS + TEST_CLIPS, SETTINGS * TEST_CLIPS)

    days = {name: Laps(list(24 / each)) for name, each in hours.items()}
    for precision in "auto", "float32":
        name = f"12 settings from raw clips, a projection, precision={precision}"
        report(name, "studies a day", days[precision], "the original", days["original"])
