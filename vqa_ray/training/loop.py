"""The training loop, the same for one worker and for DDP."""

import math
from collections.abc import Callable
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from vqa_ray.config import GradientJob
from vqa_ray.devices import device_of, keep_freed_memory
from vqa_ray.errors import Diverged
from vqa_ray.features.table import Features
from vqa_ray.tasks.samples import Samples
from vqa_ray.tasks.task import Trainable
from vqa_ray.training import ranks
from vqa_ray.training.batches import batch_size_for, plan_epoch
from vqa_ray.training.checkpoints import Checkpoints
from vqa_ray.training.replicas import own_part, restore_own_part, share_statistics
from vqa_ray.training.schedule import Schedule
from vqa_ray.training.state import Epoch, State
from vqa_ray.training.steps import Backward, differentiator, step
from vqa_ray.training.validation import validator

Stop = Callable[[list[Epoch]], bool]


class Split(NamedTuple):
    examples: pa.Table
    features: Features


def fit(
    job: GradientJob,
    task: Trainable,
    train: Split,
    val: Split | None,
    device: torch.device,
    report: Callable[[State], None],
    checkpoints: Checkpoints | None = None,
    advance: Callable[[float], None] = lambda epochs: None,
    stop: Stop | None = None,
) -> State:
    """Trains until the epochs or the patience run out, or `stop` says so. With no `val`, it keeps the last epoch.

    Every rank calls `report` after each epoch, and `advance` after each step with the epochs done so far.
    Only the first rank asks `stop`, after each epoch.
    """
    keep_freed_memory(training=True)
    torch.manual_seed(job.seed)
    shapes = {column: table.shape for column, table in train.features.items()}
    samples = task.samples(*train)
    schedule = Schedule(job, math.ceil(len(samples.media) / batch_size_for(len(samples.media), job.train)))
    state = State(task.build_model(shapes).to(device), shapes, schedule.weight_decay)
    if checkpoints:
        checkpoints.restore(state)
    gradients = differentiator(job, state.model, samples)
    validate = validator(job, task.quick(), *val) if val else lambda model: {}

    while not has_run_out(job, done := len(state.history), state.best_epoch):
        epoch = {"train_loss": train_epoch(schedule, state, gradients, samples, advance, checkpoints)}
        if not math.isfinite(epoch["train_loss"]):
            raise Diverged(f"training diverged in epoch {done + 1}; lower train.learning_rate")
        steps = (done + 1) * schedule.epoch_steps
        epoch |= {"steps": steps, "learning_rate": schedule.learning_rate(steps - 1)}
        share_statistics(state)
        state.history.append(epoch | validate(state.average))
        best = state.history[state.best_epoch - 1]
        if not (done and val) or _merit(job, task, state.history[-1]) > _merit(job, task, best):
            state.best_epoch, state.best = done + 1, deepcopy(state.average.state_dict())
        report(state)
        if stop and ranks.gather(ranks.rank() == 0 and stop(state.history))[0]:
            break
        if checkpoints:
            checkpoints.end_epoch(state)
    if checkpoints:
        checkpoints.finish(state)
    return state


def has_run_out(job: GradientJob, epochs: int, best_epoch: int) -> bool:
    return epochs >= job.train.epochs or epochs - best_epoch >= job.train.patience


def train_epoch(
    schedule: Schedule,
    state: State,
    gradients: Backward,
    samples: Samples,
    advance: Callable[[float], None],
    checkpoints: Checkpoints | None = None,
) -> float:
    """Takes the steps that the epoch still lacks. Gives its mean loss."""
    job, epoch = schedule.job, len(state.history)
    # Each epoch has its own seeds, so a resumed run goes on as an unbroken one would.
    torch.manual_seed(np.random.default_rng([job.seed, epoch, ranks.rank() + 1]).integers(2**32))
    rng = np.random.default_rng([job.seed, epoch]) if job.train.shuffle else None
    total = restore_own_part(state) if state.step else torch.zeros((), device=device_of(state.model))
    state.model.train()
    batches = plan_epoch(samples.media, batch_size_for(len(samples.media), job.train), job.train.group_size, rng)
    for done, batch in enumerate(batches[state.step :], epoch * schedule.epoch_steps + state.step):
        total += gradients(batch)
        step(state, schedule.learning_rate(done), schedule.average_weight(done), job.train.clip_norm)
        state.step += 1
        if checkpoints and checkpoints.is_due(done + 1):
            state.ranks = ranks.gather(own_part(state, total))
            checkpoints.save(state)
        advance((done + 1) / schedule.epoch_steps)
    state.step, state.ranks = 0, []
    return sum(ranks.gather(total.item())) / int(samples.terms.sum())


def _merit(job: GradientJob, task: Trainable, epoch: Epoch) -> tuple[float, float]:
    """Higher is better. The loss breaks ties between scores."""
    return epoch[f"val_{task.headline}"] if job.train.monitor == "score" else 0, -epoch["val_loss"]
