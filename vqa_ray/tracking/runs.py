"""One MLflow run: a job's parameters, curves, scores and bundle."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from vqa_ray import __version__
from vqa_ray.config import Job, dotted
from vqa_ray.errors import UserError, redacted
from vqa_ray.storage.copies import copy_folder
from vqa_ray.storage.files import write_bytes
from vqa_ray.tracking.client import connect, in_workspace, local_database, mlflow_errors
from vqa_ray.tracking.pyfunc import add_flavour
from vqa_ray.tracking.registry import Version
from vqa_ray.workspace import Workspace

ATTEMPT = "vqa_ray.attempt"
LONGEST_NAME = 250  # MLflow's limit. It shortens a tag or a parameter itself.


@dataclass(frozen=True)
class Run:
    client: MlflowClient
    experiment: str
    id: str
    name: str
    """Of its experiment, and of the model that it registers."""
    workspace: Workspace

    @classmethod
    def start(
        cls,
        workspace: Workspace,
        client: MlflowClient,
        experiment: str,
        name: str,
        title: str,
        tags: dict[str, str],
        values: dict[str, Any],
    ) -> Self:
        """The run with that `ATTEMPT` among its `tags`, which is new unless it was interrupted."""
        if earlier := client.search_runs([experiment], f"tags.`{ATTEMPT}` = '{tags[ATTEMPT]}'"):
            client.update_run(run_id := earlier[0].info.run_id, "RUNNING")
            logged = earlier[0].data.params
        else:
            tags = tags | {"vqa_ray.version": __version__}
            run_id, logged = client.create_run(experiment, tags=tags, run_name=title[:LONGEST_NAME]).info.run_id, {}
        client.log_batch(run_id, params=[Param(key, str(value)) for key, value in values.items() if key not in logged])
        return cls(client, experiment, run_id, name, workspace)

    def log_curves(self, history: Sequence[Mapping[str, float]]) -> None:
        """Logs the epochs that MLflow lacks. After an interruption, a checkpoint can be ahead of it."""
        logged = max((point.step for point in self.client.get_metric_history(self.id, "train_loss")), default=0)
        self.log_metrics({epoch: metrics for epoch, metrics in enumerate(history, 1) if epoch > logged})

    def log_scores(self, scores: dict[str, Any]) -> None:
        """As `test.cider`, `test.cider.low`, `test.prior.cider` and so on."""
        metrics = dotted(scores["metrics"]) | dotted(scores["controls_by_split"])
        for name, (low, high) in dotted(scores["intervals"]).items():
            metrics |= {f"{name}.low": low, f"{name}.high": high}
        self.log_metrics({0: metrics})

    def log_metrics(self, steps: Mapping[int, Mapping[str, float]]) -> None:
        now = int(time.time() * 1000)
        points = [Metric(name, value, now, step) for step, metrics in steps.items() for name, value in metrics.items()]
        self.client.log_batch(self.id, points)

    def log_tags(self, tags: Mapping[str, object]) -> None:
        """For what a resumed run may change, as it cannot change a parameter."""
        self.client.log_batch(self.id, tags=[RunTag(name, str(value)) for name, value in tags.items()])

    def log_result(self, result: dict[str, Any]) -> None:
        self.log_files({"result.json": json.dumps(result, indent=2).encode()})
        found = result.get("training", {})
        self.log_tags({f"training.{name}": value for name, value in found.items() if not isinstance(value, list)})

    def log_files(self, files: Mapping[str, bytes]) -> None:
        with TemporaryDirectory(prefix="vqa-ray-") as folder:
            for name, content in files.items():
                write_bytes(Path(folder, name), content)
            self._log_folder(Path(folder))

    def _log_folder(self, folder: Path, name: str | None = None) -> str:
        """Gives the URI that it has from then on."""
        uri = "/".join(filter(None, [self.client.get_run(self.id).info.artifact_uri, name]))
        if target := in_workspace(uri, self.workspace):
            copy_folder(folder, target)
            return uri
        try:
            self.client.log_artifacts(self.id, str(folder), name)
        except Exception as error:  # MLflow passes on the errors of whichever cloud's library the experiment needs.
            raise UserError(redacted(f"MLflow cannot store files in {uri}: {error}")) from error
        return uri

    def register(self, bundle: Path, tags: Mapping[str, str]) -> Version:
        """Makes the folder `bundle` a new version of the job's model, once however often the run resumes."""
        if registered := self.client.search_model_versions(f"run_id = '{self.id}'"):
            return Version.of(registered[0])
        add_flavour(bundle)
        source = self._log_folder(bundle, "model")
        with _unless_it_exists():
            self.client.create_registered_model(self.name)
        return Version.of(self.client.create_model_version(self.name, source, self.id, dict(tags)))

    @contextmanager
    def lasting(self) -> Iterator[Self]:
        """Ends the run as the block ends."""
        try:
            yield self
        except BaseException as error:
            with suppress(MlflowException):
                self.client.set_terminated(self.id, "FAILED" if isinstance(error, Exception) else "KILLED")
            raise
        self.client.set_terminated(self.id)


def start_run(workspace: Workspace, name: str, attempt: str, title: str, values: dict[str, Any]) -> Run:
    """In the experiment of that `name`, with `values` as its parameters."""
    client = connect(workspace)
    experiment = _experiment(workspace, client, name)
    return Run.start(workspace, client, experiment, name, f"{title}-{attempt[:6]}", {ATTEMPT: attempt}, values)


def _experiment(workspace: Workspace, client: MlflowClient, name: str) -> str:
    if found := client.get_experiment_by_name(name):
        if found.lifecycle_stage == "active":
            return found.experiment_id
        # A deleted one takes no runs but keeps its name, and only an active one can be renamed.
        client.restore_experiment(deleted := found.experiment_id)
        client.rename_experiment(deleted, f"{name} (deleted {deleted})")
        client.delete_experiment(deleted)
    artifacts = workspace.artifacts.as_uri() if workspace.in_bucket or local_database(workspace) else None
    with _unless_it_exists():
        client.create_experiment(name, artifacts, {"mlflow.experimentKind": "custom_model_development"})
    return client.get_experiment_by_name(name).experiment_id


@contextmanager
def open_run(workspace: Workspace, job: Job, attempt: str, facts: Mapping[str, Any]) -> Iterator[Run]:
    """`facts` join the job's parameters."""
    with mlflow_errors(), start_run(workspace, job.name, attempt, job.name, job.values | dict(facts)).lasting() as run:
        yield run


@mlflow_errors()
def parameter_of(workspace: Workspace, run_id: str, name: str) -> str | None:
    return connect(workspace).get_run(run_id).data.params.get(name)


@contextmanager
def _unless_it_exists() -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
