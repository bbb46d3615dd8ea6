"""Connects to the server in `MLFLOW_TRACKING_URI`, or else to SQLite in the workspace."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from vqa_ray.errors import UserError
from vqa_ray.workspace import Workspace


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
        return MlflowClient(uri, uri)


@contextmanager
def mlflow_errors() -> Iterator[None]:
    """A server that is down, or that refuses, is no fault in this program."""
    try:
        yield
    except MlflowException as error:
        raise UserError(f"MLflow: {error.message}") from error
