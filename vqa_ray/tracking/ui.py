"""MLflow's own server and UI, on a workspace."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import psutil
from mlflow import MlflowClient
from mlflow.server.security_utils import get_default_allowed_hosts

from vqa_ray.errors import StorageError, UserError
from vqa_ray.ports import check_free
from vqa_ray.progress import say
from vqa_ray.storage.locks import LostLease, lock
from vqa_ray.tracking.backup import Backup
from vqa_ray.tracking.client import DATABASE, local_database, sqlite_uri, tracking_uri
from vqa_ray.tracking.registry import Registry
from vqa_ray.workspace import Workspace

SAVING_INTERVAL_S = 0.5
STOPPING_S = 10

Announce = Callable[[dict[str, Any]], None]


def serve_ui(workspace: Workspace, host: str, port: int, announce: Announce) -> None:
    if workspace.in_bucket:
        _serve_from_bucket(workspace, host, port, announce)
        return
    if not local_database(workspace):
        raise UserError("the records are where MLFLOW_TRACKING_URI says; open that server, or unset it")
    client = Registry(workspace).client  # It refuses a mistyped workspace, and follows a moved one.
    check_free(host, port)
    announce(_address(client, host, port))
    os.dup2(2, 1)  # Its log is no part of the result.
    os.execve(sys.executable, _command(tracking_uri(workspace), workspace, host, port), _environment(host, port))


def _serve_from_bucket(workspace: Workspace, host: str, port: int, announce: Announce) -> None:
    check_free(host, port)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    refusal = f"another MLflow server has {workspace.root}; set MLFLOW_TRACKING_URI to that one"
    with lock(workspace.runs / "mlflow.lock", refusal):
        database = Path(mkdtemp(prefix="vqa-ray-"), DATABASE)
        backup = Backup(database, workspace.root / f"{DATABASE}.gz")
        announce(_address(MlflowClient(uri := sqlite_uri(database), uri), host, port))
        try:
            status = _serve_and_save(_command(uri, workspace, host, port), _environment(host, port), backup)
        except (UserError, OSError, sqlite3.Error) as error:
            raise UserError(f"{error}; MLflow's latest records are in {database}") from error
        shutil.rmtree(database.parent)
    if status is not None:
        raise UserError(f"MLflow's server ended with status {status}")


def _serve_and_save(command: list[str], environment: dict[str, str], backup: Backup) -> int | None:
    """Gives the server's status if it ended by itself."""
    status = None
    with _started(command, environment) as server, suppress(KeyboardInterrupt):
        while (status := server.poll()) is None:
            try:
                backup.save()
            except LostLease:
                raise
            except (StorageError, OSError, sqlite3.Error) as error:  # Ending would lose what the bucket lacks.
                say(f"MLflow's records are not yet saved: {error}")
            time.sleep(SAVING_INTERVAL_S)
    backup.save(at_once=True)
    return status


@contextmanager
def _started(command: list[str], environment: dict[str, str]) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command, stdout=2, env=environment) as server:
        try:
            yield server
        finally:
            family = psutil.Process().children(recursive=True)  # MLflow does not pass a signal on to its workers.
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.terminate()
            for process in psutil.wait_procs(family, STOPPING_S)[1]:
                process.kill()


def _address(client: MlflowClient, host: str, port: int) -> dict[str, Any]:
    # Left to itself, MLflow opens an experiment on its empty page of LLM traces.
    newest = client.search_runs([each.experiment_id for each in client.search_experiments()], max_results=1)
    page = f"/#/experiments/{newest[0].info.experiment_id}/runs?workflowType=machine_learning" if newest else ""
    return {"url": _origin(host, port) + page}


def _origin(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _environment(host: str, port: int) -> dict[str, str]:
    origin = _origin(host, port)
    return {
        # Left alone, it refuses its own page's searches anywhere but on localhost, and most names for itself.
        "MLFLOW_SERVER_CORS_ALLOWED_ORIGINS": origin,
        "MLFLOW_SERVER_ALLOWED_HOSTS": ",".join([origin.removeprefix("http://"), *get_default_allowed_hosts()]),
        **os.environ,
        # Its job runner would start half a dozen more processes, for features that read no record of ours.
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }


def _command(uri: str, workspace: Workspace, host: str, port: int) -> list[str]:
    options = {
        "backend-store-uri": uri,
        "artifacts-destination": workspace.artifacts.as_uri(),
        "host": host,
        "port": port,
        "workers": 1,
        "uvicorn-opts": "--no-access-log",
    }
    return [sys.executable, "-m", "mlflow", "server", *(f"--{name}={value}" for name, value in options.items())]
