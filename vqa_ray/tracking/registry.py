"""Registered models, their versions and their champions."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from mlflow.artifacts import download_artifacts
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException

from vqa_ray.errors import UserError, nearest
from vqa_ray.tracking.client import all_pages, connect, local_database, mlflow_errors, tracking_uri
from vqa_ray.workspace import Workspace

CHAMPION = "champion"
PINNED = "vqa_ray.pinned"
REFERENCE = r"([\w.-]+)(?:@([\w-]+)|/(\d{1,9}))?"
SCORE_TAG = r"(val|test)\.\w+"


@dataclass(frozen=True)
class Version:
    name: str
    number: int
    source: str
    run_id: str
    tags: dict[str, str]

    @classmethod
    def of(cls, version: ModelVersion) -> Self:
        return cls(version.name, int(version.version), version.source, version.run_id, dict(version.tags))

    def __str__(self) -> str:
        return f"{self.name}/{self.number}"


class Registry:
    @mlflow_errors()
    def __init__(self, workspace: Workspace) -> None:
        if _is_unused(workspace):
            raise UserError(f"the workspace {workspace.root} has no models; run a job, or give --workspace")
        self.uri = tracking_uri(workspace)
        self.client = connect(workspace)

    @mlflow_errors()
    def resolve(self, reference: str) -> Version:
        """The version that `name`, `name@alias` or `name/3` means."""
        parts = re.fullmatch(REFERENCE, reference)
        if not parts:
            raise UserError(f"{reference} is not a model; write name, name@alias or name/3")
        name, alias, number = parts[1], parts[2] or CHAMPION, parts[3]
        if not (model := self._model(name)):
            names = [model.name for model in all_pages(self.client.search_registered_models)]
            raise UserError(f"no model is named {name}; {nearest(name, names) if names else 'run a job first'}")
        if not (number := number or model.aliases.get(alias)):
            raise UserError(f"{name} has no {alias}; name a version, as in {name}/1, or promote one")
        return Version.of(self.client.get_model_version(name, str(number)))

    @mlflow_errors()
    def champion(self, name: str) -> Version | None:
        model = self._model(name)
        return self.resolve(name) if model and CHAMPION in model.aliases else None

    @mlflow_errors()
    def is_pinned(self, version: Version) -> bool:
        return self.client.get_registered_model(version.name).tags.get(PINNED) == str(version.number)

    @mlflow_errors()
    def promote(self, version: Version, pin: bool) -> None:
        self.client.set_registered_model_tag(version.name, PINNED, str(version.number) if pin else "none")
        self.client.set_registered_model_alias(version.name, CHAMPION, str(version.number))

    @mlflow_errors()
    def download(self, version: Version) -> Path:
        """The folder of `version`'s bundle. A local one is not copied."""
        return Path(download_artifacts(version.source, tracking_uri=self.uri))

    def _model(self, name: str) -> RegisteredModel | None:
        try:
            return self.client.get_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
        return None


@mlflow_errors()
def is_registered(workspace: Workspace, run_id: str) -> bool:
    """Whether that run's version is still there."""
    return bool(connect(workspace).search_model_versions(f"run_id = '{run_id}'"))


@mlflow_errors()
def list_versions(workspace: Workspace) -> list[dict[str, Any]]:
    """Every version that a job registered, as `models --json` gives them."""
    if _is_unused(workspace):
        return []
    client = connect(workspace)
    versions = [Version.of(version) for version in all_pages(client.search_model_versions)]
    models = {model.name: model for model in all_pages(client.search_registered_models)}
    listed = []
    for version in sorted(versions, key=lambda version: (version.name, version.number)):
        if "vqa_ray.version" not in version.tags:
            continue
        model, number, tags = models[version.name], str(version.number), version.tags
        aliases = sorted(alias for alias, target in model.aliases.items() if str(target) == number)
        listed.append(
            {
                "model": str(version),
                "task": tags["task"],
                "aliases": aliases,
                "pinned": CHAMPION in aliases and model.tags.get(PINNED) == number,
                "beats_controls": {"True": True, "False": False}.get(tags.get("beats_controls", "")),
                "scores": {name: float(tags[name]) for name in tags if re.fullmatch(SCORE_TAG, name)},
                "run_id": version.run_id,
            }
        )
    return listed


def _is_unused(workspace: Workspace) -> bool:
    """Asked first, so that a mistyped workspace is not created."""
    database = local_database(workspace)
    return bool(database and not database.exists())
