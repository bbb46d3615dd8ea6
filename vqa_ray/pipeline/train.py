"""Runs the training loop on Ray Train."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import Any

import ray.train
from ray.train.torch import TorchTrainer
from ray.util.queue import Empty, Queue

from vqa_ray.errors import UserError
from vqa_ray.pipeline.cluster import root_cause, silence, this_node
from vqa_ray.pipeline.hardware import Resources
from vqa_ray.pipeline.rendezvous import ConfinedTorchConfig
from vqa_ray.pipeline.worker import Assignment, work
from vqa_ray.progress import stage
from vqa_ray.training.state import Epoch, read_progress


def train(
    assignment: Assignment, resources: Resources, folder: Path, log_curves: Callable[[list[Epoch]], None]
) -> Path:
    """Trains from the newest checkpoint in `folder` if any, and returns the last. Each worker gets `resources`."""
    silence("ray.train")
    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.1")  # Each epoch's report waits for a poll.
    job, news = assignment.job, Queue(actor_options={"num_cpus": 0, "label_selector": this_node()})
    trainer = TorchTrainer(
        work,
        train_loop_config={"assignment": assignment, "threads": int(resources.get("CPU", 1)), "news": news},
        torch_config=ConfinedTorchConfig(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=job.train.workers, use_gpu="GPU" in resources, resources_per_worker=resources
        ),
        run_config=ray.train.RunConfig(
            name=folder.name,
            storage_path=str(folder.parent),
            checkpoint_config=ray.train.CheckpointConfig(num_to_keep=1),
            failure_config=ray.train.FailureConfig(max_failures=job.train.max_failures),
        ),
    )
    fitting = _in_background(trainer.fit)
    headline = "train_loss" if job.train.with_validation else f"val_{assignment.task.headline}"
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
