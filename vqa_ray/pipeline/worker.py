"""What each Ray Train worker runs."""

import shutil
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import gettempdir
from typing import Any
from uuid import uuid4

import numpy as np
import pyarrow as pa
import ray.train
import ray.train.torch
import torch
from ray.util.queue import Queue

from vqa_ray.config import GradientJob
from vqa_ray.errors import UserError
from vqa_ray.features.store import FeatureStore
from vqa_ray.features.table import Features, map_features, resident, take
from vqa_ray.storage import Place
from vqa_ray.tasks.task import Trainable
from vqa_ray.training import ranks
from vqa_ray.training.checkpoints import LATEST, TRAINED, Checkpoints
from vqa_ray.training.loop import Split, Stop, fit


@dataclass(frozen=True)
class Assignment:
    job: GradientJob
    task: Trainable
    train: pa.Table
    val: pa.Table
    stores: Mapping[str, FeatureStore]
    stop: Stop | None = None

    def splits(self, features: Features) -> tuple[Split, Split]:
        """From the `features` of the training examples and then the validation ones."""
        train, val = np.split(np.arange(len(self.train) + len(self.val)), [len(self.train)])
        return Split(self.train, take(features, train)), Split(self.val, take(features, val))


def work(config: dict[str, Any]) -> None:
    try:
        _train(**config)
    except UserError as error:  # Returned, not raised: a restart would only meet it again.
        config["news"].put(error)


def _train(assignment: Assignment, folder: Place, threads: int, news: Queue) -> None:
    """`news` goes to the driver, which alone prints and talks to MLflow.

    It is a line, the epochs done, the history, or at the end the best epoch with the history.
    """
    if (folder / TRAINED).is_file():  # A worker was lost as it ended.
        return
    torch.set_num_threads(threads)
    examples = pa.concat_tables([assignment.train, assignment.val])
    device = ray.train.torch.get_device() if torch.cuda.is_available() else torch.device("cpu")
    train, val = assignment.splits(resident(_shared_features(examples, assignment.stores), device))
    job, told = assignment.job, time.monotonic()

    def tell(item: object) -> None:
        if ranks.rank() == 0:
            news.put(item)

    def advance(epochs: float) -> None:
        nonlocal told
        if time.monotonic() - told > 1:
            told = time.monotonic()
            tell(epochs)

    if ray.get_gpu_ids() and device.type == "cpu":
        tell("warning: torch finds no GPU on a node that declares one, and trains on its CPU")
    if (folder / LATEST).is_file():
        tell("training goes on from its checkpoint")
    state = fit(
        job,
        assignment.task,
        train,
        val if len(val.examples) else None,
        device,
        lambda state: tell(state.history),
        Checkpoints(folder, job.train.checkpoint_seconds),
        advance,
        assignment.stop,
    )
    tell((state.best_epoch, state.history))


def _shared_features(examples: pa.Table, stores: Mapping[str, FeatureStore]) -> Features:
    """One copy on each node. It is unlinked once mapped, so that a killed worker leaves nothing behind."""
    folder = Path(gettempdir(), f"vqa-ray-{ranks.gather(uuid4().hex)[0]}")
    folder.mkdir(mode=0o700, exist_ok=True)
    try:
        features = map_features(examples, stores, folder)
        ranks.gather(None)
        return features
    finally:
        shutil.rmtree(folder, ignore_errors=True)
