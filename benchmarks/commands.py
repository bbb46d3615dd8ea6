"""How long the commands keep a user waiting, with the `caption` job's model."""

import os
import subprocess
import sys
from argparse import Namespace
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.footage import marked
from benchmarks.jobs import coco_data, run
from benchmarks.timing import Work, check, race, record
from vqa_ray.media.files import media_files


def command(arguments: list[str], says: str, new_copy_of: Path | None = None) -> Work:
    def work() -> None:
        with TemporaryDirectory() as folder:
            files = [Path(folder, new_copy_of.name)] if new_copy_of else []
            for file in files:
                file.write_bytes(marked(new_copy_of, os.urandom(8)))
            done = subprocess.run([sys.executable, "-m", "vqa_ray", *arguments, *files], capture_output=True, text=True)
        check(says in done.stdout + done.stderr, f"{arguments[0]} said {done.stdout}{done.stderr}")

    return work


def measure(options: Namespace) -> None:
    where = ["--workspace", str(options.workspace or options.folder / "workspace"), "--json"]
    data = options.data or coco_data(media_files(options.photos), options.folder / "captions.json")
    job = ["run", "caption", *data, *where]
    run("-m", "vqa_ray", *job)
    predict = partial(command, ["predict", "caption", *where], '"encoded": 1')
    sides = {
        "--help": partial(command, ["--help"], "predict"),
        "a wrong key": partial(command, [*job, "train.epoch=1"], "did you mean"),
        "run with nothing to do": partial(command, job, '"finished_earlier": true'),
        "predict, one new clip": partial(predict, media_files(options.clips)[0]),
        "predict, one new image": partial(predict, media_files(options.photos)[0]),
    }
    for name, laps in race(sides, 1, options.rounds + 2).items():
        times = [1 / rate for rate in laps.rates]
        text = "{seconds:.2f} s ({lowest:.2f} to {highest:.2f}); {megabytes:.0f} MB"
        record(name, text, seconds=median(times), lowest=min(times), highest=max(times), megabytes=laps.megabytes)
