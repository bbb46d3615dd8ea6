"""Connects to the server in `MLFLOW_TRACKING_URI`, or else to SQLite in the workspace."""

import logging
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from vqa_ray.errors import UserError, redacted
from vqa_ray.progress import say
from vqa_ray.storage import S3Path, place
from vqa_ray.storage.files import write_bytes
from vqa_ray.workspace import Workspace

if TYPE_CHECKING:  # MLflow takes a second to import, and not every command comes to need it.
    from mlflow import MlflowClient

DATABASE = "mlflow.db"
PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def local_database(workspace: Workspace) -> Path | None:
    """The workspace's own database, unless MLflow is pointed elsewhere."""
    if os.environ.get("MLFLOW_TRACKING_URI"):
        return None
    if not isinstance(workspace.root, Path):
        server = workspace.command("ui")
        raise UserError(f"a workspace in a bucket needs MLFLOW_TRACKING_URI; `{server}` runs a server for it")
    return workspace.root / DATABASE


def tracking_uri(workspace: Workspace) -> str:
    database = local_database(workspace)
    return sqlite_uri(database) if database else os.environ["MLFLOW_TRACKING_URI"]


def sqlite_uri(database: Path) -> str:
    """SQLAlchemy unquotes the path, and ends it at a question mark."""
    return f"sqlite:///{database}".replace("%", "%25").replace("?", "%3F")


def in_workspace(uri: str, workspace: Workspace) -> S3Path | None:
    """Where in the workspace's bucket these artifacts are. We move those ourselves, as MLflow soon gives up."""
    found = place(uri) if uri.startswith(f"{workspace.root}/") else None
    return found if isinstance(found, S3Path) else None


def connect(workspace: Workspace) -> MlflowClient:
    from mlflow import MlflowClient
    from sqlalchemy.exc import DatabaseError

    uri = tracking_uri(workspace)
    if not (database := local_database(workspace)):
        logging.getLogger("urllib3.connectionpool").addFilter(_tell_retry)
        try:
            return MlflowClient(uri)
        except ModuleNotFoundError as error:
            raise UserError(f"MLFLOW_TRACKING_URI needs the database driver {error.name}; install it") from error
    # Processes that create the database together break its migration.
    with FileLock(database.with_suffix(".lock")):
        try:
            client = MlflowClient(uri, uri)
        except DatabaseError as error:
            raise UserError(f"{database} cannot be opened: {error.orig}") from error
        _follow_move(workspace, database)
    return client


def _tell_retry(record: logging.LogRecord) -> bool:
    """MLflow's client tries a server that is down for four minutes, and only urllib3's log shows it."""
    if re.match("Retrying .*/mlflow", record.getMessage()):
        say(redacted(f"waiting for MLflow at {os.environ.get('MLFLOW_TRACKING_URI')}"))
    return True


def _follow_move(workspace: Workspace, database: Path) -> None:
    """MLflow records absolute paths, so a moved or copied workspace would go on using the old one's files."""
    marker, here = database.with_name("artifacts-uri.txt"), workspace.artifacts.as_uri()
    before = marker.read_text() if marker.exists() else None
    if before == here:
        return
    if before:
        with closing(sqlite3.connect(database)) as connection, connection:
            for table, column in PATH_COLUMNS:
                connection.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (before, here))
    write_bytes(marker, here.encode())


@contextmanager
def mlflow_errors() -> Iterator[None]:
    """A server that is down, or that refuses, is no fault in this program."""
    from mlflow.exceptions import MlflowException

    try:
        yield
    except MlflowException as error:
        raise UserError(redacted(f"MLflow: {error.message}")) from None


def all_pages(search: Any) -> list[Any]:
    found = list(page := search())
    while page.token:
        found += (page := search(page_token=page.token))
    return found
