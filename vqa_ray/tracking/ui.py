"""MLflow's own UI, on a workspace."""

import os
import sys
from collections.abc import Callable
from typing import Any

from vqa_ray.errors import UserError
from vqa_ray.ports import check_free
from vqa_ray.tracking.client import local_database, tracking_uri
from vqa_ray.tracking.registry import Registry
from vqa_ray.workspace import Workspace

HOST = "127.0.0.1"


def become_ui(workspace: Workspace, port: int, announce: Callable[[dict[str, Any]], None]) -> None:
    """Replaces this process with MLflow's server."""
    if not local_database(workspace):
        raise UserError("the records are where MLFLOW_TRACKING_URI says; open that server, or unset it")
    client = Registry(workspace).client  # It refuses a mistyped workspace, and follows a moved one.
    check_free(HOST, port)
    # Left to itself, MLflow opens an experiment on its empty page of LLM traces.
    newest = client.search_runs([each.experiment_id for each in client.search_experiments()], max_results=1)
    page = f"/#/experiments/{newest[0].info.experiment_id}/runs?workflowType=machine_learning" if newest else ""
    announce({"url": f"http://{HOST}:{port}{page}"})
    options = {
        "backend-store-uri": tracking_uri(workspace),
        "artifacts-destination": workspace.artifacts.as_uri(),
        "host": HOST,
        "port": port,
        "workers": 1,
        "uvicorn-opts": "--no-access-log",
    }
    command = [sys.executable, "-m", "mlflow", "server", *(f"--{name}={value}" for name, value in options.items())]
    os.dup2(2, 1)  # Its log is no part of the result.
    # Its job runner would start half a dozen more processes, for features that read no record of ours.
    os.execve(sys.executable, command, os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"})
