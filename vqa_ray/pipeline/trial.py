"""What a Tune actor does for each trial. It is never given the test split."""

import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from tempfile import gettempdir
from typing import Any, cast

import numpy as np
import pyarrow as pa
import ray
import torch
from ray import tune

from vqa_ray.config import GradientJob
from vqa_ray.devices import limit_kernel_caches, local_device
from vqa_ray.errors import Diverged, UserError, is_passing
from vqa_ray.evaluation.intervals import resampled
from vqa_ray.evaluation.scores import file_numbers
from vqa_ray.features.table import map_features, resident
from vqa_ray.pipeline.hardware import Resources
from vqa_ray.pipeline.solve import solve
from vqa_ray.pipeline.train import train
from vqa_ray.pipeline.worker import Assignment
from vqa_ray.storage import Place
from vqa_ray.sweeps.records import Outcome, Trial
from vqa_ray.sweeps.stopping import Curve
from vqa_ray.tasks.scoring import summarise
from vqa_ray.tasks.task import Solvable, Task
from vqa_ray.training.checkpoints import TRAINED, Checkpoints
from vqa_ray.training.loop import Split, fit, has_run_out
from vqa_ray.training.schedule import Schedule
from vqa_ray.training.state import Checkpoint, Epoch, State

REPORT_INTERVAL_S = 20
"""Between a trial's checkpoints, and between the parts of its curves that reach MLflow before it ends."""

# Tune gives each trial a new thread, and what torch's libraries allocate for a thread outlives it.
_THREAD = ThreadPoolExecutor(1)


@dataclass(frozen=True)
class Bench:
    """What the trials of a stage share."""

    assignments: Mapping[str, Any]
    """A reference to an `Assignment`, for each `Job.preparation`."""
    checkpoints: Place
    scratch: str
    """Names each node's folder of mapped features."""
    resources: Resources
    """Of each worker."""
    distributed: bool
    referee: Any | None

    @property
    def device(self) -> torch.device:
        return local_device("GPU" in self.resources)


def scratch_folder(name: str) -> Path:
    return Path(gettempdir(), f"vqa-ray-{name}")


def run_trial(config: dict[str, Trial], bench: Bench) -> dict[str, Outcome | str]:
    trial, start = config["trial"], time.monotonic()
    limit_kernel_caches(32)
    try:
        outcome = _THREAD.submit(_run, trial, bench).result()
    except Exception as error:  # Returned, not raised: Tune would discard the actor.
        if is_passing(error):
            return {"interruption": str(error)}
        cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        outcome = Outcome("diverged" if isinstance(error, Diverged) else "failed", " ".join(cause.split()))
    torch.cuda.empty_cache()  # Other trials share the GPU.
    return {"outcome": replace(outcome, seconds=time.monotonic() - start)}


def _run(trial: Trial, bench: Bench) -> Outcome:
    torch.set_num_threads(int(bench.resources.get("CPU", 1)))
    reference, gpu_share = bench.assignments[trial.job.preparation], bench.resources.get("GPU", 0)
    shared, training, val = _mapped(reference, bench.scratch, bench.distributed, gpu_share)
    task = replace(shared.task, job=trial.job)  # type: ignore[type-var]
    if isinstance(task, Solvable):
        solution = solve(task, shared.train, shared.val, shared.stores, trial.job.train, None)
        return _scored(Outcome("finished"), solution.task, solution.model, val)

    job, folder = cast(GradientJob, trial.job), bench.checkpoints / trial.id
    if not (folder / TRAINED).is_file():
        judged = bench.referee and not trial.repeat
        stop = partial(_appeal, bench.referee, trial.id, job, task.headline) if judged else None
        _train(replace(shared, job=job, task=task, stop=stop), training, val, bench, folder)
    checkpoint = Checkpoint.read(folder / TRAINED)
    _, best_epoch, history, *_ = checkpoint.progress
    finished = has_run_out(job, len(history), best_epoch)
    outcome = Outcome("finished" if finished else "stopped", history=history, curve=_curve(job, task.headline, history))
    return _scored(outcome, task, checkpoint.best_model(task).to(bench.device), val)


@lru_cache(maxsize=1)
def _mapped(
    reference: Any, scratch: str, distributed: bool, gpu_share: float
) -> tuple[Assignment, Split | None, Split]:
    """Tune reuses its actors, and those of a node map the same files. Training features only if it trains on them."""
    shared: Assignment = ray.get(reference)
    (folder := scratch_folder(scratch)).mkdir(mode=0o700, exist_ok=True)
    if distributed or isinstance(shared.task, Solvable):
        return shared, None, Split(shared.val, map_features(shared.val, shared.stores, folder))
    features = map_features(pa.concat_tables([shared.train, shared.val]), shared.stores, folder)
    return shared, *shared.splits(resident(features, local_device(gpu_share > 0), gpu_share))


def _train(assignment: Assignment, training: Split | None, val: Split, bench: Bench, folder: Place) -> None:
    """In this process if it has the `training` features, and else on Ray Train."""
    told = time.monotonic()

    def report(state: State) -> None:
        nonlocal told
        if time.monotonic() - told > REPORT_INTERVAL_S:
            tune.report({"history": state.history})
            told = time.monotonic()

    if training:
        job = assignment.job
        checkpoints = Checkpoints(folder, job.train.checkpoint_seconds, REPORT_INTERVAL_S)
        fit(job, assignment.task, training, val, bench.device, report, checkpoints, stop=assignment.stop)
    else:
        train(assignment, bench.resources, folder, lambda history: tune.report({"history": history}))


def _appeal(referee: Any, trial: str, job: GradientJob, headline: str, history: list[Epoch]) -> bool:
    return ray.get(referee.stops.remote(trial, _curve(job, headline, history)))


def _curve(job: GradientJob, headline: str, history: list[Epoch]) -> Curve:
    schedule = Schedule(job, int(history[0]["steps"]))
    scores = [epoch[f"val_{headline}"] for epoch in history]
    return Curve(scores, job.train.epochs, schedule.epoch_steps, schedule.warmup_steps, job.train.patience)


def _scored(outcome: Outcome, task: Task, model: torch.nn.Module, val: Split) -> Outcome:
    scorer = task.quick().scorer(val.examples)
    statistics = scorer.statistics(task.scored(model, *val))
    draws = np.nan_to_num(resampled(scorer, statistics, file_numbers(val.examples))[task.headline])
    return replace(outcome, headline=task.headline, metrics=summarise(scorer, statistics), draws=draws.tolist())
