"""Evenly spaced frames of each clip at native size, on one thread: our decoder beside decord."""

import argparse
from pathlib import Path

import decord
import numpy as np

from benchmarks.timing import compare
from vqa_ray.media import video
from vqa_ray.media.files import media_files, read_media
from vqa_ray.media.framing import Frames, Framing
from vqa_ray.media.selection import uniform_indices


def ours(clips: list[Path], count: int) -> list[Frames]:
    return [video.decode(read_media(clip), count, Framing()) for clip in clips]


def theirs(clips: list[Path], count: int) -> list[Frames]:
    readers = (decord.VideoReader(str(clip), num_threads=1) for clip in clips)
    return [reader.get_batch(uniform_indices(len(reader), count)).asnumpy() for reader in readers]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path, help="a folder of videos")
    parser.add_argument("--frames", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    clips, count = media_files(arguments.clips), arguments.frames

    pairs = zip(ours(clips, count), theirs(clips, count), strict=True)
    worst = max(np.abs(a.astype(int) - b).mean((1, 2, 3)).max() for a, b in pairs)
    if worst > 1:
        raise SystemExit(f"the decoders disagree: a frame differs by {worst:.1f} levels on average")
    print(f"{len(clips)} clips; the least alike pair of frames differs by {worst:.3f} levels on average")

    peers = {"decord": lambda: theirs(clips, count)}
    compare("decoding", "clips/s", len(clips), lambda: ours(clips, count), peers, arguments.rounds)


if __name__ == "__main__":
    main()
