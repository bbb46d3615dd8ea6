"""Runs the training loop on Ray Train."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any

import ray.train
from ray.train.torch import TorchTrainer
from ray.util.queue import Empty, Queue

from vqa_ray.config import Train
from vqa_ray.errors import UserError
from vqa_ray.pipeline.failures import failure, silence
from vqa_ray.pipeline.hardware import Resources
from vqa_ray.pipeline.nodes import this_node
from vqa_ray.pipeline.rendezvous import ConfinedTorchConfig
from vqa_ray.pipeline.worker import Assignment, work
from vqa_ray.progress import say, stage
from vqa_ray.storage import Place
from vqa_ray.storage.files import stamp
from vqa_ray.training.checkpoints import LATEST
from vqa_ray.training.state import Epoch


def train(
    assignment: Assignment, resources: Resources, folder: Place, log_curves: Callable[[list[Epoch]], None]
) -> None:
    """Goes on from any checkpoint in `folder`, until that holds `TRAINED`. Each worker gets `resources`."""
    silence("ray.train")
    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "1")  # Its end waits for a poll, and each slows a step.
    job, news = assignment.job, Queue(actor_options={"num_cpus": 0, "label_selector": this_node()})
    config = {"assignment": assignment, "folder": folder, "threads": int(resources.get("CPU", 1)), "news": news}
    fitting = _in_background(partial(_fit, config, job.train, resources, folder / LATEST))
    headline = "train_loss" if job.train.with_validation else f"val_{assignment.task.headline}"
    with stage("train (epochs)", job.train.epochs) as bar:
        for item in _until_done(news, fitting):
            match item:
                case UserError():
                    raise item
                case str():
                    say(item)
                case float():
                    bar.show(item)
                case list():
                    log_curves(item)
                    bar.show(len(item), f"{headline} {item[-1][headline]:.3f}")
                case (best, history):
                    bar.show(
                        len(history), f"kept epoch {best}, {headline} {history[best - 1][headline]:.3f}", len(history)
                    )
        fitting.result()


def _fit(config: dict[str, Any], settings: Train, resources: Resources, latest: Place) -> None:
    """Failures count only until the next checkpoint, as a long training on spot machines meets any number."""
    while True:
        before = _stamp(latest)
        # The checkpoints are ours, so Ray's own records need no storage that other nodes can reach.
        with TemporaryDirectory(prefix="vqa-ray-", ignore_cleanup_errors=True) as records:
            trainer = TorchTrainer(
                work,
                train_loop_config=config,
                torch_config=ConfinedTorchConfig(),
                scaling_config=ray.train.ScalingConfig(
                    num_workers=settings.workers, use_gpu="GPU" in resources, resources_per_worker=resources
                ),
                run_config=ray.train.RunConfig(
                    storage_path=records, failure_config=ray.train.FailureConfig(max_failures=settings.max_failures)
                ),
            )
            try:
                trainer.fit()
                return
            except ray.train.TrainingFailedError as error:
                if not settings.max_failures or _stamp(latest) == before:
                    raise failure("training failed; the same command resumes it", error) from error


def _stamp(path: Place) -> str | None:
    return stamp(path) if path.is_file() else None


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
    def wake(_: object) -> None:
        with suppress(Exception):  # After Ctrl-C, Ray is gone and nobody waits.
            news.put(None)

    fitting.add_done_callback(wake)
    while not (fitting.done() and news.empty()):
        with suppress(Empty):
            yield news.get(timeout=5)
