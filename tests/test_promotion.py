"""The promotion rule, on a real registry. Training runs in this process."""

import errno
import json
import shutil

import pytest

from tests.toys import prepare, register
from vqa_ray.datasets.shapes import draw_clips
from vqa_ray.errors import StorageError, UserError
from vqa_ray.features.dataset import Dataset
from vqa_ray.pipeline.cluster import Cluster
from vqa_ray.pipeline.evaluate import evaluate_model
from vqa_ray.pipeline.models import challenge, promote
from vqa_ray.tracking.client import connect
from vqa_ray.tracking.registry import Registry
from vqa_ray.tracking.runs import open_run
from vqa_ray.workspace import Workspace

GOOD = ("train.epochs=15", "train.patience=15")
POOR = ("train.epochs=1", "train.learning_rate=1e-6")


@pytest.fixture(scope="module")
def prepared(toys, tmp_path_factory):
    """An empty registry and the clips' features, which take longer to make than most of these models."""
    connect(workspace := Workspace.at(tmp_path_factory.mktemp("prepared")))
    prepare(toys.job("caption"), workspace)
    return workspace


@pytest.fixture
def workspace(prepared, tmp_path):
    return Workspace.at(shutil.copytree(prepared.root, tmp_path / "workspace"))


@pytest.fixture
def enter(toys, workspace):
    """Trains and registers a version, and gives the verdict on it."""

    def enter(*overrides, task="caption", data=None, damaged=False):
        job = toys.job(task, "name=model", *overrides, data=data)
        name, registry = register(job, workspace), Registry(workspace)
        version = registry.resolve(name)
        if damaged:
            (registry.download(version) / "weights.safetensors").write_bytes(b"damaged")
        return challenge(job, version, Dataset.read(job, workspace), workspace, Cluster("cpu"))

    return enter


def champion(workspace):
    return str(Registry(workspace).champion("model"))


def test_a_run_registers_once_however_often_it_resumes(toys, workspace, tmp_path):
    (bundle := tmp_path / "bundle").mkdir()
    with open_run(workspace, toys.job("caption"), "attempt", {}) as run:
        assert run.register(bundle, {}) == run.register(bundle, {})


def test_a_full_disk_is_no_verdict_on_a_model(enter, monkeypatch):
    def full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Registry, "download", full_disk)
    with pytest.raises(StorageError, match="No space left"):
        enter(*POOR)


def test_only_a_better_version_that_loads_replaces_the_champion(enter, workspace):
    assert "cannot be loaded" in enter(*POOR, damaged=True)["reason"]
    assert enter(*POOR)["promoted"]
    assert enter(*GOOD, "features.grid=1", "vocabulary.size=15")["promoted"]
    verdict = enter(*POOR)
    assert "against the champion's" in verdict["reason"]
    assert "promote model/4" in verdict["command"]
    assert champion(workspace) == "model/3"
    with pytest.raises(UserError, match="model/1 cannot be loaded"):
        promote("model/1", workspace, pin=True)


def test_a_pin_or_the_job_can_hold_promotion_back(enter, workspace):
    enter(*POOR)
    assert enter(*GOOD, "promote=false")["reason"] == "promote=false"
    promote("model/1", workspace, pin=True)
    assert "is pinned" in enter(*GOOD)["reason"]
    assert champion(workspace) == "model/1"
    promote("model/1", workspace, pin=False)
    assert enter(*GOOD)["promoted"]


def test_promotion_goes_on_as_the_labels_grow(enter, workspace, tmp_path):
    draw_clips(tmp_path / "fewer", 30)
    enter(*POOR, data=tmp_path / "fewer")
    verdict = enter(*GOOD)
    assert verdict["promoted"]
    assert f"on {evaluate_model('model/2', [], workspace)['examples']['val']} validation" in verdict["reason"]


def test_media_that_a_model_trained_on_never_score_it(enter, workspace):
    enter(*POOR)
    reason = enter(*POOR, "data.split_seed=1")["reason"]
    examples = evaluate_model("model/1", ["data.split_seed=1"], workspace)["examples"]
    assert examples["seen_in_training"] > 0
    assert f"on {examples['val']} validation" in reason
    assert examples["val"] + examples["seen_in_training"] == evaluate_model("model/2", [], workspace)["examples"]["val"]


def test_unrelated_data_gets_its_own_name(enter, workspace, tmp_path):
    enter(*POOR)
    draw_clips(tmp_path / "other", 30, seed=1)
    assert "shares no media" in enter(*GOOD, data=tmp_path / "other")["reason"]
    assert "name=" in enter(*POOR, task="vqa")["reason"]
    assert champion(workspace) == "model/1"


def test_wrong_references_are_named_and_a_poor_model_is_flagged(enter, workspace):
    enter(*POOR)
    assert not evaluate_model("model", [], workspace)["beats_controls"]
    for reference, message in ("modle", "did you mean model"), ("model@best", "has no best"), ("model/9", "not found"):
        with pytest.raises(UserError, match=message):
            Registry(workspace).resolve(reference)
    with pytest.raises(UserError, match="fixed in training"):
        evaluate_model("model", ["model.layers=3"], workspace)


def test_other_data_with_no_split_is_scored_whole(enter, toys, workspace, tmp_path):
    enter(*POOR)
    own = evaluate_model("model", [], workspace)["examples"]
    annotations = json.loads((toys.root / "caption" / "videodatainfo.json").read_text())
    annotations["videos"] = [{"video_id": video["video_id"]} for video in annotations["videos"]]
    (file := tmp_path / "unsplit.json").write_text(json.dumps(annotations))
    examples = evaluate_model("model", [f"data.annotations={file}"], workspace)["examples"]
    assert (examples["val"], examples["test"]) == (own["val"], own["test"])
    assert examples["seen_in_training"] == own["in_the_training_split"]


def test_a_moved_workspace_uses_its_own_files(enter, toys, workspace, tmp_path):
    enter(*POOR)
    before = evaluate_model("model", [], workspace)
    moved = Workspace.at(shutil.move(workspace.root, tmp_path / "moved here"))
    assert evaluate_model("model", [], moved) == before
    with open_run(moved, toys.job("caption", "name=model"), "attempt", {}) as run:
        run.log_result({})
    assert not workspace.root.exists()
