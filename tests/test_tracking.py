"""What we assume of MLflow, against MLflow."""

import os
import shutil
import sys
from unittest.mock import patch

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from mlflow.server.fastapi_security import init_fastapi_security

from tests.commands import free_port
from vqa_ray.errors import UserError, is_passing
from vqa_ray.tracking import ui
from vqa_ray.tracking.client import connect
from vqa_ray.tracking.registry import Registry, list_versions
from vqa_ray.tracking.runs import start_run
from vqa_ray.workspace import Workspace


def test_a_workspaces_name_can_hold_what_a_uri_cannot(champions, tmp_path):
    expected = list_versions(champions)
    moved = Workspace.at(shutil.move(champions.root, tmp_path / "é a%20b?c#d"))
    assert list_versions(moved) == expected
    registry = Registry(moved)
    assert registry.download(registry.resolve("vqa")).is_relative_to(moved.root)
    assert list(tmp_path.iterdir()) == [moved.root]


def test_a_deleted_experiment_stays_deleted_and_frees_its_name(champions):
    first = start_run(champions, "vqa", "attempt", "title", {})
    first.client.delete_experiment(first.experiment)
    second = start_run(champions, "vqa", "attempt", "title", {})
    assert [run.info.run_id for run in first.client.search_runs([first.experiment, second.experiment])] == [second.id]
    assert first.client.get_experiment_by_name("vqa").experiment_id == second.experiment


def test_a_damaged_database_is_named(workspace):
    workspace.root.mkdir()
    (workspace.root / "mlflow.db").write_bytes(b"?" * 4096)
    with pytest.raises(UserError, match=r"mlflow\.db cannot be opened: file is not a database"):
        list_versions(workspace)


def test_a_missing_database_driver_is_named(workspace, monkeypatch):
    monkeypatch.setitem(sys.modules, "pymysql", None)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"mysql+pymysql://me@127.0.0.1:{free_port()}/mlflow")
    with pytest.raises(UserError, match="needs the database driver pymysql"):
        list_versions(workspace)


def test_a_wait_for_the_server_is_told(workspace, monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{(port := free_port())}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    with pytest.raises(UserError, match="Connection refused") as raised:
        list_versions(workspace)
    assert is_passing(raised.value)
    assert f"waiting for MLflow at http://127.0.0.1:{port}" in capsys.readouterr().err


def test_an_experiments_own_store_fails_in_one_line(champions, s3):
    connect(champions).create_experiment("theirs", "s3://no-such-bucket/artifacts")
    with pytest.raises(UserError, match=r"cannot store files in s3://no-such-bucket/.*NoSuchBucket"):
        start_run(champions, "theirs", "attempt", "title", {}).log_files({"result.json": b"{}"})


@pytest.mark.parametrize("host", ["10.0.0.5", "head.internal", "fd00::5"])
def test_the_ui_answers_a_browser_at_its_own_address_and_no_other_site(host):
    """In this process: nothing is sent."""
    app, path, own = FastAPI(), "/ajax-api/2.0/mlflow/runs/search", ui._origin(host, 5000)
    app.post(path)(lambda: None)
    with patch.dict(os.environ, ui._environment(host, 5000)):
        init_fastapi_security(app)

    def status(host, origin):
        headers = {"Host": host.removeprefix("http://"), "Origin": origin}
        return TestClient(app).post(path, headers=headers).status_code

    other, tunnel = "http://other.test", "http://localhost:5001"
    assert [status(own, own), status(tunnel, tunnel), status(own, other), status(other, own)] == [200, 200, 403, 403]
