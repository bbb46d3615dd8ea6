"""The training loop, the same for one worker and for DDP."""

import math
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from types import ModuleType
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from vqa_ray.config import GradientJob, Precision
from vqa_ray.devices import autocast, device_of, keep_freed_memory
from vqa_ray.errors import Diverged
from vqa_ray.features.inputs import Indices
from vqa_ray.features.table import Features, take
from vqa_ray.tasks.scoring import score
from vqa_ray.tasks.task import Samples, Trainable, predict_texts
from vqa_ray.training import ranks
from vqa_ray.training.batches import plan_epoch
from vqa_ray.training.checkpoints import Checkpoints
from vqa_ray.training.graphs import Graphed
from vqa_ray.training.schedule import Schedule
from vqa_ray.training.state import Epoch, State, Tensors, apart

Stop = Callable[[list[Epoch]], bool]
Backward = Callable[[Indices], Tensor]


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
    schedule = Schedule(job, math.ceil(len(samples.media) / job.train.batch_size))
    state = State(task.build_model(shapes).to(device), shapes, schedule.weight_decay)
    if checkpoints:
        checkpoints.restore(state)
    gradients = differentiator(job, state.model, samples)
    validate = _validator(job, task.quick(), val) if val else lambda model: {}

    while not has_run_out(job, done := len(state.history), state.best_epoch):
        epoch = {"train_loss": train_epoch(schedule, state, gradients, samples, advance, checkpoints)}
        if not math.isfinite(epoch["train_loss"]):
            raise Diverged(f"training diverged in epoch {done + 1}; lower train.learning_rate")
        steps = (done + 1) * schedule.epoch_steps
        epoch |= {"steps": steps, "learning_rate": schedule.learning_rate(steps - 1)}
        _share_statistics(state)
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


def differentiator(job: GradientJob, model: nn.Module, samples: Samples) -> Backward:
    """`backward`, or its like as a CUDA graph. That cannot hold the hooks by which DDP averages gradients."""
    if device_of(model).type == "cuda" and job.train.cuda_graphs and samples.staged and ranks.count() == 1:
        return Graphed(model, samples, job.precision)
    return partial(backward, ranks.replicate(model), samples, precision=job.precision)


def backward(replica: nn.Module, samples: Samples, batch: Indices, precision: Precision) -> Tensor:
    """Gives every rank the gradient of the mean loss over the whole `batch`. Returns this rank's summed loss."""
    rows = ranks.share(batch)
    with autocast(device_of(replica), precision):
        # A rank with no samples must still join the averaging of gradients.
        loss = samples.loss(replica, rows) if len(rows) else 0 * samples.loss(replica, batch[:1])
    # DDP divides by the number of ranks, but their shares hold unequal numbers of tokens.
    (loss * (ranks.count() / samples.terms[batch].sum())).backward()
    return loss.detach()


def step(state: State, learning_rate: float, average_weight: float, clip_norm: float = 1.0) -> None:
    """Applies the gradients, and moves the averaged weights `average_weight` of the way to the new ones."""
    if clip_norm:  # Fused Adam divides the gradients by this as it reads them, which spares a pass.
        gradients = [weight.grad for weight in state.model.parameters() if weight.grad is not None]
        norm = nn.utils.get_total_norm(gradients, foreach=True)
        state.optimizer.grad_scale = (norm / clip_norm).clamp(min=1)  # type: ignore[attr-defined]
    for group in state.optimizer.param_groups:
        group["lr"] = learning_rate
    state.optimizer.step()
    state.optimizer.zero_grad()
    if average_weight:
        with torch.no_grad():
            torch._foreach_lerp_([*state.average.parameters()], [*state.model.parameters()], average_weight)


def _share_statistics(state: State) -> None:
    """Gives both models on every rank the mean of the running statistics that each rank's BatchNorm has gathered."""
    for name, statistic in _statistics(state.model).items():
        statistic.copy_(torch.stack(ranks.gather(statistic.cpu())).mean(0))
        state.average.get_buffer(name).copy_(statistic)


def _merit(job: GradientJob, task: Trainable, epoch: Epoch) -> tuple[float, float]:
    """Higher is better. The loss breaks ties between scores."""
    return epoch[f"val_{task.headline}"] if job.train.monitor == "score" else 0, -epoch["val_loss"]


def train_epoch(
    schedule: Schedule,
    state: State,
    gradients: Backward,
    samples: Samples,
    advance: Callable[[float], None],
    checkpoints: Checkpoints | None = None,
) -> float:
    job, epoch = schedule.job, len(state.history)
    # Each epoch has its own seeds, so a resumed run goes on as an unbroken one would.
    torch.manual_seed(np.random.default_rng([job.seed, epoch, ranks.rank() + 1]).integers(2**32))
    rng = np.random.default_rng([job.seed, epoch]) if job.train.shuffle else None
    total = _take_up(state) if state.step else torch.zeros((), device=device_of(state.model))
    state.model.train()
    batches = plan_epoch(samples.media, job.train.batch_size, job.train.group_size, rng)
    for done, batch in enumerate(batches[state.step :], epoch * schedule.epoch_steps + state.step):
        total += gradients(batch)
        step(state, schedule.learning_rate(done), schedule.average_weight(done), job.train.clip_norm)
        state.step += 1
        if checkpoints and checkpoints.is_due(done + 1):
            state.ranks = ranks.gather(_own_part(state, total))
            checkpoints.save(state)
        advance((done + 1) / schedule.epoch_steps)
    state.step, state.ranks = 0, []
    return sum(ranks.gather(total.item())) / int(samples.terms.sum())


def _own_part(state: State, total: Tensor) -> Tensors:
    """What differs between ranks within an epoch: the `total` loss, the random draws and BatchNorm's statistics."""
    draws = {f"random/{kind}": library.get_rng_state() for kind, library in _generators(total.device).items()}
    return apart({"total": total} | draws | _statistics(state.model))


def _take_up(state: State) -> Tensor:
    """The inverse of `_own_part`. Gives the total."""
    own, device = state.ranks[ranks.rank()], device_of(state.model)
    for kind, library in _generators(device).items():
        if f"random/{kind}" in own:  # It may have begun on other hardware.
            library.set_rng_state(own[f"random/{kind}"])
    for name, statistic in _statistics(state.model).items():
        statistic.copy_(own[name])
    return own["total"].to(device)


def _generators(device: torch.device) -> dict[str, ModuleType]:
    return {"cpu": torch} | ({"cuda": torch.cuda} if device.type == "cuda" else {})


def _statistics(model: nn.Module) -> Tensors:
    """Those that each rank's BatchNorm gathers by itself."""
    return {name: buffer for name, buffer in model.named_buffers() if name.endswith(("running_mean", "running_var"))}


def _validator(job: GradientJob, task: Trainable, val: Split) -> Callable[[nn.Module], Epoch]:
    """A function that scores a model on all of `val`, each rank taking its share."""
    samples, scorer = task.samples(*val), task.scorer(val.examples)
    own = ranks.share(np.arange(len(val.examples)))
    examples, features = val.examples.take(own), take(val.features, own)
    rows = ranks.share(np.arange(len(samples.media)))
    size = job.train.batch_size

    @torch.inference_mode()
    def validate(model: nn.Module) -> Epoch:
        with autocast(device_of(model), job.precision):
            loss = sum(samples.loss(model, rows[start : start + size]) for start in range(0, len(rows), size))
        texts = predict_texts(task, model, examples, features)
        losses, shares = zip(*ranks.gather((float(loss), texts)), strict=True)
        scores = {"loss": sum(losses) / max(int(samples.terms.sum()), 1)}
        scores |= score(scorer, [text for share in shares for text in share])
        return {f"val_{name}": value for name, value in scores.items()}

    return validate
