"""The stages of a sweep: extract once, run each stage's trials, then test and register the winner."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import gcd
from typing import Any, cast

import ray

from vqa_ray.config import GradientJob, ImageFeatures, Job
from vqa_ray.errors import StorageError, UserError, some
from vqa_ray.features.dataset import Dataset
from vqa_ray.features.store import stores_of
from vqa_ray.features.stream import Streams
from vqa_ray.pipeline.clerk import Clerk
from vqa_ray.pipeline.cluster import Cluster
from vqa_ray.pipeline.extract import extract
from vqa_ray.pipeline.fit import fit_task
from vqa_ray.pipeline.prepare import pin_job, read_dataset
from vqa_ray.pipeline.run_folder import RunFolder, sources_of
from vqa_ray.pipeline.stages import run_stages
from vqa_ray.pipeline.tuner import run_trials
from vqa_ray.pipeline.worker import Assignment
from vqa_ray.progress import stage as progress
from vqa_ray.sweeps.board import Board
from vqa_ray.sweeps.ranking import summary
from vqa_ray.sweeps.records import Records
from vqa_ray.sweeps.report import sweep_report
from vqa_ray.sweeps.space import Sweep
from vqa_ray.sweeps.stage import Values
from vqa_ray.tasks.task import Trainable
from vqa_ray.tracking.registry import is_registered
from vqa_ray.tracking.sweeps import SweepRuns, open_sweep
from vqa_ray.training.checkpoints import TRAINED
from vqa_ray.workspace import Workspace

OF_THE_WINNER = "model", "metrics", "intervals", "controls", "controls_by_split", "beats_controls", "promotion"


def run_sweep_stages(
    sweep: Sweep,
    dataset: Dataset,
    encodings: Sequence[Streams],
    workspace: Workspace,
    cluster: Cluster,
    folder: RunFolder,
) -> dict[str, Any]:
    job = sweep.jobs[0]
    cluster.check_workers(job.train.workers)
    dataset, extracted = _extract_once(dataset, encodings, workspace, cluster, job)
    dataset.check_trainable(job)
    records = Records(folder.path, dataset.fingerprint)
    earlier = len(records.outcomes)

    with open_sweep(workspace, sweep, folder.attempt(), records.outcomes) as runs:
        driver, boards, winners = Driver(dataset, workspace, cluster, folder, runs), [], Values()
        for stage in sweep.stages:
            boards.append(board := Board(stage.after(winners), records))
            driver.complete(board)
            if not board.winner:
                causes = some(dict.fromkeys(str(entry.cause) for entry in board.entries), 3)
                raise UserError(f"every trial of {stage.name} failed: {causes}")
            winners = stage.handed_on(winners) | board.winner.setting.values
        result = summary(boards) | {"trained": len(records.outcomes) - earlier, "run_id": runs.parent.id} | extracted
        result |= {"model": None, "winner": None} if sweep.is_ablation else driver.crown(boards[-1])
        runs.log_result(result)
        folder.keep_report(report := sweep_report(sweep, boards, result))
        runs.parent.log_files(report)
    return result


def _extract_once(
    dataset: Dataset, encodings: Sequence[Streams], workspace: Workspace, cluster: Cluster, job: Job
) -> tuple[Dataset, dict[str, Any]]:
    """At a period that serves all the trials'. A file that any encoder cannot use is left out of all of them."""
    encoded = 0
    for streams in encodings:
        if (media := streams.get("media")) and isinstance(media.settings, ImageFeatures):
            alike = (own["media"] for own in encodings if "media" in own)
            period = gcd(*(stream.period for stream in alike if stream.fingerprint == media.fingerprint))
            streams = streams | {"media": replace(media, settings=media.settings.model_copy(update={"period": period}))}
        dataset, account = extract(dataset, streams, workspace, cluster, job)
        encoded = max(encoded, account["features"]["encoded"])
    reused = max(len(dataset.examples["media"].unique()) - encoded, 0)
    features = account["features"] | {"encoded": encoded, "reused": reused}
    return dataset, {"features": features, "examples": account["examples"], "failures": account["failures"]}


@dataclass(frozen=True)
class Driver:
    dataset: Dataset
    workspace: Workspace
    cluster: Cluster
    folder: RunFolder
    runs: SweepRuns

    def complete(self, board: Board) -> None:
        """Fits each task that its trials need first: that can need the CPUs, which Tune's actors then hold."""
        assignments, facts, faults = {}, {}, {}
        for preparation, job in {job.preparation: job for job in board.upcoming()}.items():
            try:
                dataset, streams = self._inputs(job)
                task, examples, _ = fit_task(job, dataset.split("train"), streams, self.workspace, self.cluster)
            except StorageError:
                raise
            except UserError as error:
                faults[preparation] = str(error)
                continue
            val, stores = dataset.split("val"), stores_of(streams, self.workspace)
            assignment = Assignment(cast(GradientJob, job), cast(Trainable, task), examples, val, stores)
            self.cluster.start()
            assignments[preparation] = ray.put(assignment)
            facts[preparation] = sources_of(job, dataset, streams, self.workspace).facts
        with progress(f"tune {board.stage.name}", board.stage.trials) as bar:
            clerk = Clerk(board, self.runs, bar, self.folder.checkpoints, facts, faults)
            clerk.show()
            if assignments:
                run_trials(clerk, assignments, self.cluster, self.folder.attempt())
            else:
                clerk.next_trial()

    def crown(self, board: Board) -> dict[str, Any]:
        """Goes on with the winner as its own run would: the test split, the registry, the report."""
        trial = board.winning_trial
        folder, kept = self.folder.part(trial.id), self.folder.checkpoints / trial.id / TRAINED
        if not ((result := folder.result()) and is_registered(self.workspace, result["run_id"])):
            job, (dataset, streams) = trial.job, self._inputs(trial.job)
            with self.runs.resumed(board.stage, trial, sources_of(job, dataset, streams, self.workspace).facts) as run:
                result = run_stages(job, dataset, streams, self.workspace, self.cluster, folder, run, kept)
            folder.finish(result)
        winner = {"trial": trial.id, "run_id": result["run_id"], "training": result["training"]}
        return {key: result[key] for key in OF_THE_WINNER} | {"winner": winner}

    def _inputs(self, job: Job) -> tuple[Dataset, Streams]:
        dataset, streams = read_dataset(job, self.workspace, self.cluster.spread), pin_job(job, self.workspace)
        dataset, _ = extract(dataset.without_media(self.dataset.failures), streams, self.workspace, self.cluster, job)
        if Dataset(dataset.split("val")).fingerprint != Dataset(self.dataset.split("val")).fingerprint:
            raise UserError("its validation examples are not those of the other trials")
        return dataset, streams
