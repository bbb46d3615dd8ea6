"""Each frame selection's speed in one process, with the `caption` job's features: decoding, and with encoding."""

import argparse
from pathlib import Path
from statistics import median

from benchmarks.jobs import job_of
from benchmarks.timing import seconds
from vqa_ray.features.stream import Stream, pin_streams
from vqa_ray.media.files import media_files, read_media
from vqa_ray.workspace import Workspace


def rates(stream: Stream, clips: list[bytes], rounds: int) -> tuple[float, float]:
    encoder, frames = stream.encoder(True, "auto"), list(map(stream.decode, clips))
    encoder(frames[:1])
    decoding = median(seconds(lambda: list(map(stream.decode, clips))) for _ in range(rounds))
    encoding = median(seconds(lambda: encoder(frames)) for _ in range(rounds))
    return len(clips) / decoding, len(clips) / (decoding + encoding)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path, help="a folder of videos")
    parser.add_argument("--files", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    clips = list(map(read_media, media_files(arguments.clips)[: arguments.files]))
    for selection in "uniform", "keyframes", "distinct":
        streams = pin_streams(job_of("caption", f"features.selection={selection}"), Workspace.at("workspace"))
        decoding, both = rates(streams["media"], clips, arguments.rounds)
        print(f"{selection}: decoding {decoding:.1f} clips/s, with encoding {both:.2f}", flush=True)


if __name__ == "__main__":
    main()
