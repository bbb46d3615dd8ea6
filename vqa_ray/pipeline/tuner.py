"""Runs what a stage owes on Ray Tune."""

import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ray
from ray import tune
from ray.tune.search import Searcher

from vqa_ray.config import GradientJob
from vqa_ray.errors import StorageError
from vqa_ray.pipeline.clerk import Clerk
from vqa_ray.pipeline.cluster import Cluster
from vqa_ray.pipeline.failures import failure, root_cause, silence
from vqa_ray.pipeline.nodes import NODE_ID, living, this_node
from vqa_ray.pipeline.trial import Bench, run_trial, scratch_folder
from vqa_ray.sweeps.records import Outcome
from vqa_ray.sweeps.stopping import Referee

TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # MLflow has it all.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Else Ctrl-C would look like the end of the sweep.
    "RAY_AIR_NEW_OUTPUT": "0",
}
# A trial that only drives Ray Train must still ask for something.
DRIVER_ONLY = {"memory": 2**20}
CLEANING_TIMEOUT_S = 5


class Proposer(Searcher):
    def __init__(self, clerk: Clerk) -> None:
        super().__init__()
        self.clerk = clerk

    def suggest(self, trial_id: str) -> Any:
        if trial := self.clerk.next_trial():
            return {"trial": trial}
        return Searcher.FINISHED if self.clerk.board.is_over else None

    def on_trial_complete(self, *_: object, **__: object) -> None:
        """The `Listener` hears more."""

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles it, for a way of resuming that would miss the last seconds. We have `Records`."""
        return {}


class Listener(tune.Callback):
    def __init__(self, clerk: Clerk) -> None:
        self.clerk = clerk

    def on_trial_result(self, trial: Any, result: dict[str, Any], **_: object) -> None:
        if "interruption" in result:  # The others would otherwise win against a trial that never ran.
            raise StorageError(result["interruption"])
        if "outcome" in result:
            self.clerk.end(trial.config["trial"], result["outcome"])
        else:
            self.clerk.advance(trial.config["trial"], result["history"])

    def on_trial_error(self, trial: Any, **_: object) -> None:
        # `get_error` reads a copy of this file that Tune has yet to make.
        last = re.split(r"(?m)^Failure # .*\n", Path(trial.error_file).read_text())[-1]
        self.clerk.end(trial.config["trial"], Outcome("failed", root_cause(last).splitlines()[0]))

    __getstate__ = Proposer.__getstate__


def run_trials(clerk: Clerk, assignments: Mapping[str, Any], cluster: Cluster, scratch: str) -> None:
    """Until the `clerk`'s board owes none."""
    silence("ray.tune", "ray.train", "ray.air")
    board, stage, job = clerk.board, clerk.board.stage, clerk.board.upcoming()[0]
    workers = job.train.workers if isinstance(job, GradientJob) else 1
    trials = stage.trials - board.progress
    slots, resources = cluster.hardware.trial_slots(trials, workers, stage.options.per_gpu, cluster.idle_cpus())
    # Tune would ask for one trial's room at a time, and the cluster would grow by one node at a time.
    os.environ.update(TUNE_ENVIRONMENT, TUNE_MAX_PENDING_TRIALS_PG=str(slots))
    judged = stage.stops_early and isinstance(job, GradientJob)
    referee = ray.remote(num_cpus=0, label_selector=this_node())(Referee).remote(board.curves) if judged else None
    bench = Bench(assignments, clerk.checkpoints, scratch, resources, workers > 1, referee)
    records = TemporaryDirectory(prefix="vqa-ray-", ignore_cleanup_errors=True)  # Tune's own, which nothing reads.
    tuner = tune.Tuner(
        tune.with_resources(
            tune.with_parameters(run_trial, bench=bench),
            tune.PlacementGroupFactory([DRIVER_ONLY if bench.distributed else resources]),
        ),
        tune_config=tune.TuneConfig(
            search_alg=Proposer(clerk),
            num_samples=-1,
            max_concurrent_trials=slots,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name=scratch,
            storage_path=records.name,
            verbose=0,
            callbacks=[Listener(clerk)],
            failure_config=tune.FailureConfig(max_failures=job.train.max_failures),
        ),
    )
    _clean(scratch)
    try:
        tuner.fit()
    except tune.TuneError as error:
        raise failure("the sweep failed; the same command resumes it", error) from error
    finally:
        records.cleanup()
        _clean(scratch)
        if referee:
            ray.kill(referee)


def _clean(scratch: str) -> None:
    """Also of what a killed driver left, which a crash of the machine may have damaged."""
    _remove_scratch(scratch)
    nodes = [{NODE_ID: node["NodeID"]} for node in living()]
    remove = ray.remote(num_cpus=0)(_remove_scratch)
    removals = [remove.options(label_selector=node).remote(scratch) for node in nodes if node != this_node()]
    with suppress(ray.exceptions.RayError):
        ray.get(removals, timeout=CLEANING_TIMEOUT_S)


def _remove_scratch(name: str) -> None:
    shutil.rmtree(scratch_folder(name), ignore_errors=True)
