"""Registered models, their versions and their champions."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from vqa_ray.errors import StorageError, UserError, is_passing, nearest
from vqa_ray.storage.copies import copy_folder, local_copy
from vqa_ray.tracking.client import all_pages, connect, in_workspace, local_database, mlflow_errors, tracking_uri
from vqa_ray.workspace import Workspace

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion, RegisteredModel

CHAMPION = "champion"
PINNED = "vqa_ray.pinned"
HISTORY = "vqa_ray.champions"
REMEMBERED_CHAMPIONS = 100
NAME = r"[\w.-]+"
REFERENCE = rf"({NAME})(?:@([\w-]+)|/(\d{{1,9}}))?"
SCORE_TAG = r"(val|test)\.\w+"


class Reference(NamedTuple):
    name: str
    alias: str | None
    number: int | None

    @classmethod
    def of(cls, text: str) -> Self:
        if not (parts := re.fullmatch(REFERENCE, text)):
            raise UserError(f"{text} is not a model; write name, name@alias or name/3")
        return cls(parts[1], None, int(parts[3])) if parts[3] else cls(parts[1], parts[2] or CHAMPION, None)

    def __str__(self) -> str:
        return f"{self.name}@{self.alias}" if self.alias else f"{self.name}/{self.number}"


@dataclass(frozen=True)
class Version:
    name: str
    number: int
    source: str
    run_id: str
    tags: dict[str, str] = field(compare=False)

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
        self.workspace = workspace

    @mlflow_errors()
    def resolve(self, reference: str) -> Version:
        """The version that `name`, `name@alias` or `name/3` means."""
        name, alias, number = Reference.of(reference)
        if not (model := self._model(name)):
            names = [model.name for model in all_pages(self.client.search_registered_models)]
            raise UserError(f"no model is named {name}; {nearest(name, names) if names else 'run a job first'}")
        if alias and not (number := model.aliases.get(alias)):
            raise UserError(f"{name} has no {alias}; name a version, as in {name}/1, or promote one")
        return Version.of(self.client.get_model_version(name, str(number)))

    @mlflow_errors()
    def champion(self, name: str) -> Version | None:
        model = self._model(name)
        return self.resolve(name) if model and CHAMPION in model.aliases else None

    @mlflow_errors()
    def champions(self) -> dict[str, int]:
        """Each one's number by its name, the first registered first."""
        models = sorted(all_pages(self.client.search_registered_models), key=lambda model: model.creation_timestamp)
        return {model.name: int(model.aliases[CHAMPION]) for model in models if CHAMPION in model.aliases}

    @mlflow_errors()
    def version(self, name: str, number: int) -> Version | None:
        found = _existing(self.client.get_model_version, name, number)
        return found and Version.of(found)

    @mlflow_errors()
    def former_champions(self, champion: Version) -> Iterator[Version]:
        """Those that are still there, the latest first."""
        numbers = dict.fromkeys(reversed(self._history(champion.name)))
        return filter(None, (self.version(champion.name, number) for number in numbers if number != champion.number))

    @mlflow_errors()
    def record_champion(self, name: str) -> None:
        """MLflow keeps no history of an alias."""
        self._record(name, self._history(name))

    @mlflow_errors()
    def is_pinned(self, version: Version) -> bool:
        return self.client.get_registered_model(version.name).tags.get(PINNED) == str(version.number)

    @mlflow_errors()
    def promote(self, version: Version, pin: bool, back: bool = False) -> None:
        """Going `back` forgets the champions since `version`, so that going back again goes further."""
        history = self._history(version.name)
        while back and version.number in history and history[-1] != version.number:
            history.pop()
        self._record(version.name, [*history, version.number])
        self.client.set_registered_model_tag(version.name, PINNED, str(version.number) if pin else "none")
        self.client.set_registered_model_alias(version.name, CHAMPION, str(version.number))

    @mlflow_errors()
    def download(self, version: Version, into: Path | None = None) -> Path:
        """The folder of `version`'s bundle. A local one is copied only if there is a folder to copy it `into`."""
        from mlflow.artifacts import download_artifacts

        if source := in_workspace(version.source, self.workspace):
            return copy_folder(source, into) if into else local_copy(source)
        return Path(
            download_artifacts(
                version.source, dst_path=into and str(into), tracking_uri=self.uri, registry_uri=self.uri
            )
        )

    def _history(self, name: str) -> list[int]:
        """The champions in turn, up to today's. Of those set in MLflow, only those that we served or replaced."""
        model = self.client.get_registered_model(name)
        today = [model.aliases[CHAMPION]] if CHAMPION in model.aliases else []
        return [int(number) for number in (*model.tags.get(HISTORY, "").split(), *today)]

    def _record(self, name: str, history: list[int]) -> None:
        text = " ".join([str(number) for number, _ in groupby(history)][-REMEMBERED_CHAMPIONS:])
        if text != self.client.get_registered_model(name).tags.get(HISTORY):
            self.client.set_registered_model_tag(name, HISTORY, text)

    def _model(self, name: str) -> RegisteredModel | None:
        return _existing(self.client.get_registered_model, name)


def _existing(get: Callable[..., Any], *names: object) -> Any:
    from mlflow.exceptions import MlflowException

    try:
        return get(*map(str, names))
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


@contextmanager
def loading(version: Version) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Its files can be missing, damaged or another tool's, in any way.
        raise (StorageError if is_passing(error) else UserError)(f"{version} cannot be loaded: {error}") from error
