"""Connects to the server in `MLFLOW_TRACKING_URI`, or else to SQLite in the workspace."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from vqa_ray.errors import UserError
from vqa_ray.workspace import Workspace, whole_file

PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def local_database(workspace: Workspace) -> Path | None:
    """The workspace's own database, unless MLflow is pointed elsewhere."""
    return None if os.environ.get("MLFLOW_TRACKING_URI") else workspace.root / "mlflow.db"


def tracking_uri(workspace: Workspace) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{local_database(workspace)}"


def connect(workspace: Workspace) -> MlflowClient:
    uri = tracking_uri(workspace)
    if not (database := local_database(workspace)):
        return MlflowClient(uri)
    # Processes that create the database together break its migration.
    with FileLock(database.with_suffix(".lock")):
        client = MlflowClient(uri, uri)
        _follow_move(workspace, database)
    return client


def _follow_move(workspace: Workspace, database: Path) -> None:
    """MLflow records absolute paths, so a moved or copied workspace would go on using the old one's files."""
    marker, here = workspace.root / "artifacts-uri.txt", workspace.artifacts.as_uri()
    before = marker.read_text() if marker.exists() else None
    if before == here:
        return
    if before:
        with closing(sqlite3.connect(database)) as connection, connection:
            for table, column in PATH_COLUMNS:
                connection.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (before, here))
    with whole_file(marker) as file:
        file.write(here.encode())


@contextmanager
def mlflow_errors() -> Iterator[None]:
    """A server that is down, or that refuses, is no fault in this program."""
    try:
        yield
    except MlflowException as error:
        raise UserError(f"MLflow: {error.message}") from error


def all_pages(search: Any) -> list[Any]:
    found = list(page := search())
    while page.token:
        found += (page := search(page_token=page.token))
    return found
