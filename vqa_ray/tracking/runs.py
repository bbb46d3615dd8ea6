"""One MLflow run: a job's parameters, curves, scores and bundle."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException

from vqa_ray import __version__
from vqa_ray.config import Job, dotted
from vqa_ray.tracking.client import connect, local_database, mlflow_errors
from vqa_ray.tracking.pyfunc import add_flavour
from vqa_ray.tracking.registry import Version
from vqa_ray.workspace import Workspace


@dataclass(frozen=True)
class Run:
    client: MlflowClient
    id: str
    name: str

    def log_curves(self, history: Sequence[Mapping[str, float]]) -> None:
        """Logs the epochs that MLflow lacks. After an interruption, a checkpoint can be ahead of it."""
        logged = max((point.step for point in self.client.get_metric_history(self.id, "train_loss")), default=0)
        self._log({epoch: metrics for epoch, metrics in enumerate(history, 1) if epoch > logged})

    def log_scores(self, scores: dict[str, Any]) -> None:
        """As `test.cider`, `test.cider.low`, `test.prior.cider` and so on."""
        metrics = dotted(scores["metrics"]) | dotted(scores["controls_by_split"])
        for name, (low, high) in dotted(scores["intervals"]).items():
            metrics |= {f"{name}.low": low, f"{name}.high": high}
        self._log({0: metrics})

    def log_result(self, result: dict[str, Any]) -> None:
        self.client.log_dict(self.id, result, "result.json")
        for name, value in result.get("training", {}).items():  # Tags, since a resumed run may not change a parameter.
            if not isinstance(value, list):
                self.client.set_tag(self.id, f"training.{name}", value)

    def log_report(self, folder: Path) -> None:
        self.client.log_artifacts(self.id, str(folder))

    def register(self, bundle: Path, tags: Mapping[str, str]) -> Version:
        """Makes the folder `bundle` a new version of the job's model, once however often the run resumes."""
        if registered := self.client.search_model_versions(f"run_id = '{self.id}'"):
            return Version.of(registered[0])
        add_flavour(bundle)
        self.client.log_artifacts(self.id, str(bundle), "model")
        with _unless_it_exists():
            self.client.create_registered_model(self.name)
        source = f"{self.client.get_run(self.id).info.artifact_uri}/model"
        return Version.of(self.client.create_model_version(self.name, source, self.id, dict(tags)))

    def _log(self, steps: Mapping[int, Mapping[str, float]]) -> None:
        now = int(time.time() * 1000)
        points = [Metric(name, value, now, step) for step, metrics in steps.items() for name, value in metrics.items()]
        self.client.log_batch(self.id, points)


@contextmanager
def open_run(workspace: Workspace, job: Job, attempt: str, facts: Mapping[str, Any]) -> Iterator[Run]:
    """The run tagged `attempt`, which is new unless it was interrupted. `facts` join the job's parameters."""
    with mlflow_errors():
        client = connect(workspace)
        if not client.get_experiment_by_name(job.name):
            artifacts = workspace.artifacts.as_uri() if local_database(workspace) else None
            with _unless_it_exists():
                client.create_experiment(job.name, artifacts, {"mlflow.experimentKind": "custom_model_development"})
        experiment = client.get_experiment_by_name(job.name).experiment_id
        if earlier := client.search_runs([experiment], f"tags.`vqa_ray.attempt` = '{attempt}'"):
            run_id = earlier[0].info.run_id
            client.update_run(run_id, "RUNNING")
        else:
            tags = {"vqa_ray.attempt": attempt, "vqa_ray.version": __version__}
            run_id = client.create_run(experiment, tags=tags, run_name=f"{job.name}-{attempt[:6]}").info.run_id
            parameters = dotted(job.model_dump(mode="json")) | dict(facts)
            client.log_batch(run_id, params=[Param(name, str(value)) for name, value in parameters.items()])
        try:
            yield Run(client, run_id, job.name)
        except BaseException as error:
            with suppress(MlflowException):
                client.set_terminated(run_id, "FAILED" if isinstance(error, Exception) else "KILLED")
            raise
        client.set_terminated(run_id)


@contextmanager
def _unless_it_exists() -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
