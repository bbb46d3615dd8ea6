"""Which version answers, as a real registry changes."""

import gc
import shutil
import subprocess
import weakref
from contextlib import suppress

import pytest
import torch
from mlflow.exceptions import MlflowException
from safetensors.torch import load_file, save_file

from tests.commands import background, cli, command, free_port, kill, listening, wait_for
from tests.servers import in_process, move_champion
from vqa_ray.errors import UserError
from vqa_ray.pipeline.models import promote, rollback
from vqa_ray.serving import lineup
from vqa_ray.serving.app import IMPATIENT
from vqa_ray.tracking.registry import Registry


@pytest.fixture
def answering(toys):
    def answering(client, **fields):
        client.lineup.refresh()
        return client.ask(toys.image(0), **fields).json().get("model")

    return answering


def copy(workspace, version, name):
    """Registers the bundle of `version` under `name`, as its champion."""
    registry = Registry(workspace)
    original = registry.resolve(version)
    with suppress(MlflowException):
        registry.client.create_registered_model(name)
    tags = {"task": original.name}
    move_champion(workspace, f"{name}/{registry.client.create_model_version(name, original.source, tags=tags).version}")


def test_a_moved_alias_swaps_the_model_and_frees_the_old_one(champions, answering):
    with in_process(champions) as client:
        old = weakref.ref(client.lineup.defaults["vqa"].model.bundle.model)
        move_champion(champions, "vqa/2")
        assert answering(client) == client.offered("vqa@champion")["model"] == "vqa/2"
        gc.collect()
        assert old() is None


@pytest.mark.parametrize("fault", ["damaged", "gone", "not numbers", "another task", "no alias"])
def test_a_version_that_cannot_serve_leaves_the_old_one_and_says_so(champions, answering, fault):
    with in_process(champions) as client:
        registry = Registry(champions)
        folder = registry.download(registry.resolve("vqa/2"))
        move_champion(champions, "vqa/3" if fault == "damaged" else "vqa/2")
        if fault == "gone":
            shutil.rmtree(folder)
        if fault == "not numbers":
            weights = {name: tensor * torch.nan for name, tensor in load_file(folder / "weights.safetensors").items()}
            save_file(weights, folder / "weights.safetensors")
        if fault == "another task":
            copy(champions, "caption/1", "vqa")
        if fault == "no alias":
            registry.client.delete_registered_model_alias("vqa", "champion")
        assert answering(client) == "vqa/1"
        reason = {"another task": "cannot take over /vqa", "no alias": "has no champion"}.get(fault, "cannot be loaded")
        assert reason in client.offered("vqa@champion")["error"]
        move_champion(champions, "vqa/1")
        assert (answering(client), client.offered("vqa@champion")["error"]) == ("vqa/1", None)


def test_a_version_whose_files_come_back_is_tried_again(champions, answering, monkeypatch):
    monkeypatch.setattr("vqa_ray.serving.entry.FIRST_RETRY_SECONDS", 0)
    with in_process(champions, "vqa") as client:
        folder = Registry(champions).download(Registry(champions).resolve("vqa/2"))
        away = folder.rename(folder.with_name("away"))
        move_champion(champions, "vqa/2")
        assert answering(client) == "vqa/1"
        away.rename(folder)
        assert answering(client) == "vqa/2"


def test_a_new_replica_of_a_broken_champion_serves_the_one_before(champions, answering):
    move_champion(champions, "vqa/3")
    with in_process(champions) as client:
        assert answering(client) == "vqa/1"
        assert "vqa/3 cannot be loaded" in client.offered("vqa@champion")["error"]
    with pytest.raises(UserError, match="vqa/3 cannot be loaded"), in_process(champions, "caption", "vqa/3"):
        pass


def test_rolling_back_goes_through_the_earlier_champions(champions, answering):
    with pytest.raises(UserError, match="no champion before vqa/1"):
        rollback("vqa", champions)
    promote("vqa/2", champions, pin=False)
    move_champion(champions, "vqa/3")
    with in_process(champions, "vqa") as client:
        assert cli(champions, "rollback", "vqa")[0] == {"model": "vqa/2", "previous": "vqa/3", "pinned": True}
        assert answering(client) == "vqa/2"
        assert rollback("vqa", champions)["model"] == answering(client) == "vqa/1"
    with pytest.raises(UserError, match="no champion before vqa/1"):
        rollback("vqa", champions)
    with pytest.raises(UserError, match="use promote vqa/2"):
        rollback("vqa/2", champions)

    move_champion(champions, "vqa/3")
    promote("vqa/2", champions, pin=False)
    assert rollback("vqa", champions)["model"] == "vqa/1"


def test_a_champion_that_was_set_in_mlflow_and_served_is_on_record(champions, answering):
    with in_process(champions, "vqa") as client:
        for version in "vqa/2", "vqa/3":
            move_champion(champions, version)
            assert answering(client) == "vqa/2"
    with in_process(champions, "vqa") as client:
        assert answering(client) == rollback("vqa", champions)["model"] == "vqa/2"


def test_replicas_agree_on_the_default_and_pass_over_other_tools_models(champions, answering):
    registry = Registry(champions)
    for name in "old", "new", "Churn Model":
        copy(champions, "vqa/2", name)
    for name in "vqa", "old":
        registry.client.delete_registered_model_alias(name, "champion")
    with in_process(champions) as first:
        move_champion(champions, "old/1")
        with in_process(champions) as second:
            assert answering(first) == answering(second) == "old/1"
    move_champion(champions, "vqa/1")
    with in_process(champions, "new", "vqa/2", "vqa") as client:
        assert answering(client) == "vqa/1"


def test_a_request_can_name_a_champion_that_came_later_and_the_least_used_is_unloaded(
    champions, answering, monkeypatch
):
    monkeypatch.setattr(lineup, "MAX_ON_DEMAND", 2)
    with in_process(champions) as client:
        for name in "a", "b", "c":
            copy(champions, "vqa/2", name)
        copy(champions, "vqa/3", "broken")
        assert (answering(client), client.offered("a@champion")["model"]) == ("vqa/1", None)
        asked = "a", "b@champion", "a", "c/1"
        assert [answering(client, model=name) for name in asked] == ["a/1", "b/1", "a/1", "c/1"]
        assert [client.offered(f"{name}@champion")["model"] for name in "abc"] == ["a/1", None, "c/1"]
        refused = client.ask(b"x", model="broken")
        assert (refused.status_code, "broken/1 cannot be loaded" in refused.text) == (503, True)
        copy(champions, "vqa/2", "broken")
        assert (answering(client), client.offered("broken@champion")["error"]) == ("vqa/1", None)


def test_a_task_is_served_once_it_has_a_champion(champions, answering):
    Registry(champions).client.delete_registered_model_alias("vqa", "champion")
    with in_process(champions) as client:
        assert client.ask(b"x").json() == {"detail": "no vqa model is served"}
        copy(champions, "vqa/2", "my-model")
        assert answering(client) == "my-model/1"
        move_champion(champions, "vqa/1")
        assert (answering(client), answering(client, model="my-model")) == ("vqa/1", "my-model/1")


def test_serving_goes_on_while_mlflow_is_down_and_follows_it_afterwards(champions, answering, monkeypatch):
    copy(champions, "vqa/2", "unloaded")
    ui = command(champions, "ui", "--port", port := free_port())
    with monkeypatch.context() as remote, background(ui, stderr=subprocess.DEVNULL) as mlflow:
        wait_for(lambda: listening(port), mlflow)
        for name, value in (IMPATIENT | {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{port}"}).items():
            remote.setenv(name, value)
        wait_for(lambda: Registry(champions).champion("vqa"), mlflow)
        with in_process(champions) as client:
            kill(mlflow)
            remote.delenv("MLFLOW_TRACKING_URI")
            move_champion(champions, "vqa/2")
            assert answering(client) == "vqa/1"
            assert "MLflow" in client.offered("vqa@champion")["error"]
            assert client.ask(b"x", model="unloaded").headers["Retry-After"] == "5"
            with background(ui, stderr=subprocess.DEVNULL) as mlflow:
                wait_for(lambda: answering(client) == "vqa/2", mlflow)
