"""`extract` on many tiny files with a trivial encoder: its time, its driver's memory, and a rerun's."""

import argparse
import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import psutil
from PIL import Image

from benchmarks.jobs import coco_data, light_encoder
from vqa_ray.storage import place
from vqa_ray.storage.copies import copy_folder


class Measured(NamedTuple):
    result: dict[str, Any]
    log: str
    seconds: float
    driver_bytes: int
    """At its peak."""


def tiny_data(folder: Path, count: int) -> None:
    """Distinct JPEGs of 16 pixels a side, in COCO's layout."""
    rng = np.random.default_rng(0)
    (folder / "images").mkdir(parents=True)
    paths = [folder / "images" / f"{number}.jpg" for number in range(count)]
    for path in paths:
        Image.fromarray(rng.integers(256, size=(16, 16, 3), dtype=np.uint8)).save(path)
    coco_data(paths, folder / "captions.json")


def trivial_job(data: object, encoder: Path) -> list[str]:
    places = f"data.annotations={data}/captions.json", f"data.media={data}/images"
    return [
        "caption",
        "data.format=coco",
        *places,
        f"features.encoder={light_encoder(encoder, 16, 8)}",
        "features.frames=1",
        "features.size=16",
    ]


def measured(*arguments: object, **options: Any) -> Measured:
    command, start, peak = [sys.executable, "-m", "vqa_ray", *map(str, arguments), "--json"], time.monotonic(), 0
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options) as driver:
        while True:
            with suppress(psutil.Error):
                peak = max(peak, driver.memory_info().rss)
            with suppress(subprocess.TimeoutExpired):
                result, log = driver.communicate(timeout=0.1)
                break
    assert not driver.returncode, log
    return Measured(json.loads(result), log, time.monotonic() - start, peak)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[10_000, 100_000])
    parser.add_argument("--bucket", help="an empty s3://… prefix for the files and the workspace")
    options = parser.parse_args()
    for count in options.counts:
        with TemporaryDirectory() as folder:
            tiny_data(data := Path(folder, "data"), count)
            root = place(options.bucket) / str(count) if options.bucket else Path(folder)
            job = trivial_job(copy_folder(data, root / "data") if options.bucket else data, Path(folder, "encoder"))
            for turn in "first", "again":
                result, _, seconds, peak = measured("extract", *job, "--workspace", root / "workspace")
                print(
                    f"{count:,} files, {turn}: {seconds:.1f} s, {peak / 1e9:.2f} GB, {result['features']}", flush=True
                )


if __name__ == "__main__":
    main()
