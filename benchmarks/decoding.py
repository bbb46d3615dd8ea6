"""From a file to 16 frames of 224 pixels, on one core: our decoder beside the faster of decord and torchcodec."""

from argparse import Namespace
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

from benchmarks import footage
from benchmarks.timing import Side, Work, check, race, record, report
from vqa_ray import media
from vqa_ray.config import ImageFeatures
from vqa_ray.media.files import media_files, read_media
from vqa_ray.media.framing import Frames
from vqa_ray.media.selection import uniform_indices

FRAMES, SIZE = 16, 224
LEVELS = 3
"""By which a frame can differ on average, as each library has its own scaler."""


def ours(path: Path, selection: str = "uniform") -> Frames:
    picture = ImageFeatures(frames=FRAMES, size=SIZE, interpolation="bilinear", selection=selection)
    return media.decode(read_media(path), picture)


def by_decord(path: Path) -> Frames:
    import decord

    reader = decord.VideoReader(str(path), width=SIZE, height=SIZE, num_threads=1)
    return reader.get_batch(uniform_indices(len(reader), FRAMES)).asnumpy()


def by_torchcodec(path: Path) -> Frames:
    """Resized afterwards, which is faster than by its own transform."""
    from torchcodec.decoders import VideoDecoder
    from torchvision.transforms.v2.functional import resize

    decoder = VideoDecoder(path, num_ffmpeg_threads=1)
    frames = decoder.get_frames_at(uniform_indices(len(decoder), FRAMES)).data
    return resize(frames, [SIZE, SIZE]).permute(0, 2, 3, 1).numpy()


DECODERS = {"ours": ours, "keyframes": partial(ours, selection="keyframes")}
PEERS = {"decord": by_decord, "torchcodec": by_torchcodec}


def decoding(name: str, paths: list[Path]) -> Work:
    return lambda: [(DECODERS | PEERS)[name](path) for path in paths]


def ratios(case: str, paths: list[Path], rounds: int) -> tuple[float, float]:
    sides: dict[str, Side] = {name: partial(decoding, name, paths) for name in DECODERS | PEERS}
    laps = race(sides, len(paths), rounds, cores=1)
    for peer in PEERS:
        worst = abs(np.int16(laps["ours"].output) - laps[peer].output).mean((2, 3, 4)).max()
        check(worst < LEVELS, f"{case}: one of {peer}'s frames by {worst:.1f} levels")
    peer = max(PEERS, key=lambda name: median(laps[name].rates))
    return (
        report(f"decoding, {case}", "clips/s", laps["ours"], peer, laps[peer]),
        report(f"keyframes, {case}", "clips/s", laps["keyframes"], f"{peer}'s even frames", laps[peer]),
    )


def measure(options: Namespace) -> None:
    ratios("as given", media_files(options.clips), 3 * options.rounds)
    cases = footage.clips(options.clips, options.folder)
    found = [ratios(case, [path], options.rounds * (3 if "240p" in case else 1)) for case, path in cases.items()]
    for name, each in zip(("decoding", "keyframes"), zip(*found, strict=True), strict=True):
        text = "geometric mean {ratio:.2f} ({lowest:.2f} to {highest:.2f})"
        record(f"{name}, all cases", text, ratio=geometric_mean(each), lowest=min(each), highest=max(each))
