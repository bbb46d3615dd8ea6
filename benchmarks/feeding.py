"""How many files one core reads, hashes and decodes for a GPU, which sets the CPUs that a GPU needs."""

import argparse
import os
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.jobs import job_of
from benchmarks.timing import seconds
from vqa_ray.features.keys import content_key
from vqa_ray.features.shards import decode_shard, shards_of
from vqa_ray.features.stream import pin_streams
from vqa_ray.media.files import media_files, read_media
from vqa_ray.workspace import Workspace


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("media", type=Path, help="a folder of videos or images")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="of the caption job")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # The decoder's process shares this core.
    job = job_of("caption", *arguments.overrides)
    stream, paths = pin_streams(job, Workspace.at("workspace"))["media"], media_files(arguments.media)
    (shard,) = shards_of({content_key(read_media(path)): str(path) for path in paths}, len(paths))
    decode = partial(decode_shard, shard, stream, job.media_seconds)
    assert decode()["input"].null_count == 0
    rates = [len(shard) / seconds(decode) for _ in range(arguments.rounds)]
    size = sum(path.stat().st_size for path in paths) / len(paths) / 1e6
    print(f"{len(shard)} files of {size:.1f} MB: {median(rates):.1f} a second ({min(rates):.1f} to {max(rates):.1f})")


if __name__ == "__main__":
    main()
