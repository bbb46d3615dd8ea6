"""Runs the training loop on Ray Train."""

import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import Any

import pyarrow as pa
import ray.train
from ray.train.torch import TorchTrainer
from ray.util.queue import Empty, Queue

from vqa_ray.config import GradientJob
from vqa_ray.errors import UserError
from vqa_ray.features.dataset import Dataset
from vqa_ray.features.store import FeatureStore
from vqa_ray.pipeline.cluster import Cluster, root_cause, silence
from vqa_ray.pipeline.rendezvous import ConfinedTorchConfig
from vqa_ray.pipeline.worker import Assignment, work
from vqa_ray.progress import stage
from vqa_ray.tasks.task import Trainable
from vqa_ray.training.state import Epoch, read_progress


def train(
    job: GradientJob,
    task: Trainable,
    dataset: Dataset,
    examples: pa.Table,
    stores: Mapping[str, FeatureStore],
    cluster: Cluster,
    folder: Path,
    log_curves: Callable[[list[Epoch]], None],
) -> Path:
    """Trains on `examples`, from the newest checkpoint in `folder` if any. Returns the last checkpoint."""
    silence("ray.train")
    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.1")  # Each epoch's report waits for a poll.
    resources = cluster.hardware.worker_resources(job.train.workers, cluster.idle_cpus())
    news = Queue(actor_options={"num_cpus": 0, "label_selector": _this_node()})
    threads = int(resources.get("CPU", 1))
    assignment = Assignment(job, task, examples, dataset.split("val"), stores, threads, news)
    trainer = TorchTrainer(
        work,
        train_loop_config={"assignment": assignment},
        torch_config=ConfinedTorchConfig(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=job.train.workers, use_gpu=cluster.hardware.gpu, resources_per_worker=resources
        ),
        run_config=ray.train.RunConfig(
            # A file that decodes this time and did not before changes the data, and so starts afresh.
            name=dataset.fingerprint,
            storage_path=str(folder),
            checkpoint_config=ray.train.CheckpointConfig(num_to_keep=1),
            failure_config=ray.train.FailureConfig(max_failures=job.train.max_failures),
        ),
    )
    fitting = _in_background(trainer.fit)
    headline = "train_loss" if job.train.with_validation else f"val_{task.headline}"
    with stage("train (epochs)", job.train.epochs) as bar:
        for item in _until_done(news, fitting):
            if isinstance(item, UserError):
                raise item
            if isinstance(item, float):
                bar.show(item)
            else:
                log_curves(item)
                bar.show(len(item), f"{headline} {item[-1][headline]:.3f}")
        try:
            checkpoint = Path(fitting.result().checkpoint.path)
        except ray.train.TrainingFailedError as error:
            raise UserError(f"training failed; the same command resumes it: {root_cause(error)}") from error
        _, best, history = read_progress(checkpoint)
        log_curves(history)
        bar.show(len(history), f"kept epoch {best}, {headline} {history[best - 1][headline]:.3f}", len(history))
    return checkpoint


def _this_node() -> dict[str, str]:
    return {"ray.io/node-id": ray.get_runtime_context().get_node_id()}


def _in_background(function: Callable[[], Any]) -> Future[Any]:
    """On a daemon thread. On the main one, Ray Train would turn Ctrl-C into a successful exit."""
    future: Future[Any] = Future()

    def call() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    Thread(target=call, daemon=True).start()
    return future


def _until_done(news: Queue, fitting: Future[Any]) -> Iterator[Any]:
    while not (fitting.done() and news.empty()):
        with suppress(Empty):
            yield news.get(timeout=0.25)
