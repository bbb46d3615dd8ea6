"""The whole `extract` command, from nothing, beside scripts for Ray Data, Daft and a DataLoader."""

import os
import sys
from argparse import Namespace
from collections.abc import Collection
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow.parquet as pq

from benchmarks import footage
from benchmarks.jobs import coco_data, cosine, light_encoder, run
from benchmarks.timing import Lap, Work, check, race, report, seconds
from vqa_ray.features.keys import content_key
from vqa_ray.pipeline.extract import SOME_FRAMES

SIGLIP = "google/siglip2-base-patch16-224"
PEERS = {"DataLoader": "loader", "Ray Data": "ray_data", "Daft": "daft_frame"}
DAFT = Path(sys.prefix, "daft")
"""It needs an older pyarrow than ours, so `make bench` installs it apart."""
COMPARED, LEAST_COSINE = 20, 0.98


def ours(paths: list[Path], encoder: str, frames: int, folder: Path) -> Lap:
    # Not grounded, or it would encode the captions too.
    settings = f"features.encoder={encoder}", f"features.frames={frames}", "model.grounded=false"
    job = "caption", *coco_data(paths, folder / "captions.json"), *settings
    spent = seconds(partial(run, "-m", "vqa_ray", "extract", *job, "--workspace", folder))
    rows = pq.read_table(next((folder / "features").iterdir())).to_pydict()
    stored = dict(zip(rows["key"], rows["float16"], strict=True))
    check(len(stored) == len(paths), "ours lacks some files")
    return Lap([np.frombuffer(stored[content_key(path.read_bytes())], np.float16) for path in paths[:COMPARED]], spent)


def theirs(script: str, paths: list[Path], encoder: str, frames: int, folder: Path) -> Lap:
    search = [str(DAFT)] * (script == "daft_frame") + [str(Path(__file__).parents[1])]
    command = "-m", f"benchmarks.peers.{script}", paths[0].parent, encoder, frames, folder / "out"
    spent = seconds(partial(run, *command, env=os.environ | {"PYTHONPATH": os.pathsep.join(search)}))
    rows = pq.read_table(folder / "out").to_pydict()
    stored = {Path(path).name: features for path, features in zip(rows["path"], rows["features"], strict=True)}
    check(len(stored) == len(paths), f"{script} lacks some files")
    return Lap([stored[path.name] for path in paths[:COMPARED]], spent)


def afresh(extract: partial[Lap]) -> Work:
    def work() -> Lap:
        with TemporaryDirectory() as folder:
            return extract(Path(folder))

    return work


def compare(case: str, paths: list[Path], encoder: str, frames: int, peers: Collection[str], rounds: int) -> None:
    extractors = {"ours": ours} | {peer: partial(theirs, PEERS[peer]) for peer in peers}
    sides = {name: partial(afresh, partial(extract, paths, encoder, frames)) for name, extract in extractors.items()}
    laps = race(sides, len(paths), rounds, cold=True)
    for peer in peers:
        alike = cosine(laps["ours"].output, laps[peer].output)
        check(alike > LEAST_COSINE, f"{case}: {peer}'s features have a cosine of {alike:.3f} to ours")
        report(f"extract, {case}", "files/s", laps["ours"], peer, laps[peer])


def measure(options: Namespace) -> None:
    light = light_encoder(options.folder / "light")
    cases = [
        ("images, a light encoder", options.photos, 3000, light, 1, PEERS),
        ("clips, a light encoder", options.clips, 150, light, 8, PEERS),
        ("images, SigLIP", options.photos, 96, SIGLIP, 1, PEERS),
        ("clips, SigLIP", options.clips, 12, SIGLIP, 8, PEERS),
        # Only so many take ours through Ray Data.
        ("images, a light encoder", options.photos, SOME_FRAMES + 1000, light, 1, ["DataLoader"]),
    ]
    for name, originals, count, *rest in cases:
        with TemporaryDirectory() as folder:
            compare(f"{count} {name}", footage.distinct_copies(originals, Path(folder), count), *rest, options.rounds)
