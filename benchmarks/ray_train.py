"""The `caption` job's training, from the end of its first epoch: on Ray Train, and as the same loop without Ray."""

import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import torch

from benchmarks.jobs import captioned, job_of, random_features
from benchmarks.timing import CORES, Lap, Work, check, race, report
from vqa_ray.encoders.weights import Weights
from vqa_ray.features.store import FeatureStore
from vqa_ray.features.stream import Stream
from vqa_ray.features.table import map_features
from vqa_ray.pipeline.cluster import Cluster
from vqa_ray.pipeline.train import train
from vqa_ray.pipeline.worker import Assignment
from vqa_ray.tasks.caption.task import CaptionTask
from vqa_ray.training.checkpoints import Checkpoints
from vqa_ray.training.loop import fit
from vqa_ray.training.state import Epoch

CLIPS, VALIDATION_CLIPS, EPOCHS = 96, 8, 3

Trainer = Callable[[Assignment, Path, Callable[[list[Epoch]], None]], None]


def on_ray(cpus: int, assignment: Assignment, folder: Path, told: Callable[[list[Epoch]], None]) -> None:
    with Cluster("cpu") as cluster:
        cluster.start()
        train(assignment, {"CPU": cpus}, folder, told)


def plainly(assignment: Assignment, folder: Path, told: Callable[[list[Epoch]], None]) -> None:
    torch.set_num_threads(CORES)
    splits = assignment.splits(map_features(pa.concat_tables([assignment.train, assignment.val]), assignment.stores))
    checkpoints = Checkpoints(folder, assignment.job.train.checkpoint_seconds)
    fit(assignment.job, assignment.task, *splits, torch.device("cpu"), lambda state: told(state.history), checkpoints)


def training(trainer: Trainer, workers: int, annotations: Path | None) -> Work:
    job, examples = job_of("caption", f"train.epochs={EPOCHS}", f"train.workers={workers}"), captioned(annotations)
    task, keys = CaptionTask.fit(job, examples, None), list(map(str, range(CLIPS + VALIDATION_CLIPS)))
    examples = pa.table({"references": examples["references"][: len(keys)], "media_key": keys, "path": keys})
    clips = random_features(len(keys), job.features.frames, 768).stacked().numpy()

    def work() -> Lap:
        ends = []
        with TemporaryDirectory() as folder:
            store = FeatureStore(Path(folder), Stream(job.features, Weights("random", "0", "transformers")))
            store.append(dict(zip(keys, clips, strict=True)))
            assignment = Assignment(job, task, examples[:CLIPS], examples[CLIPS:], {"media": store})
            trainer(assignment, Path(folder, "run"), lambda history: ends.append((time.perf_counter(), history[-1])))
        return Lap(ends[-1][1]["train_loss"], ends[-1][0] - ends[0][0])

    return work


def measure(options: Namespace) -> None:
    trainers = {"all": (partial(on_ray, CORES), 1), "plain": (plainly, 1)}
    trainers |= {"two": (partial(on_ray, 1), 2), "one": (partial(on_ray, 1), 1)}
    sides = {name: partial(training, *trainer, options.annotations) for name, trainer in trainers.items()}
    captions = sum(map(len, captioned(options.annotations)["references"][:CLIPS].to_pylist()))
    laps = race(sides, (EPOCHS - 1) * captions, options.rounds, cold=True)
    losses = [side.output for side in laps.values()]
    check(np.allclose(losses, losses[0], rtol=0.02), f"the last losses are {losses}")
    report("Ray Train, one worker on all cores", "captions/s", laps["all"], "without Ray", laps["plain"])
    report("Ray Train, two workers of one core", "captions/s", laps["two"], "one", laps["one"])
