"""The whole chain through the command line, on real Ray, MLflow and HTTP."""

import json
import shutil
import signal
import subprocess

import mlflow
import numpy as np
import pyarrow.parquet as pq
import pytest
import requests

from tests.commands import background, cli, command, free_port, kill, listeners, listening, wait_for
from tests.toys import encode_here
from vqa_ray.datasets.shapes import draw_images
from vqa_ray.features.dataset import Dataset
from vqa_ray.features.store import stores_of
from vqa_ray.features.stream import pin_streams
from vqa_ray.tracking.client import connect, tracking_uri
from vqa_ray.workspace import Workspace

QUESTION = "what colour is the circle ?"


@pytest.fixture(scope="module")
def trained(toys, tmp_path_factory):
    """A workspace with both tasks' champions. One clip is damaged, and the encoders' folders are gone."""
    root = tmp_path_factory.mktemp("trained")
    own, workspace = type(toys)(shutil.copytree(toys.root, root / "toys")), Workspace.at(root / "workspace")
    (own.root / "caption" / "videos" / "video1.mp4").write_bytes(b"not a video")
    arguments = {
        "caption": ["run", "caption", *own.overrides("caption"), "train.epochs=20", "train.patience=20"],
        "vqa": ["run", "vqa", *own.overrides("vqa"), "train.workers=2"],
    }
    runs = {task: cli(workspace, *arguments[task]) for task in arguments}
    runs["again"] = cli(workspace, *arguments["caption"])
    for encoder in "vit", "bert":
        shutil.rmtree(own.root / encoder)
    return workspace, runs


def test_a_run_reports_its_work_and_beats_its_controls(trained):
    result, log = trained[1]["caption"]
    assert result["model"] == "caption/1"
    assert result["features"] == {"encoded": 71, "reused": 0, "failed": 1}
    assert [failure["media"] for failure in result["failures"]] == ["video1"]
    assert result["examples"]["without_features"] == 1
    low, high = result["intervals"]["test"]["cider"]
    assert low < result["metrics"]["test"]["cider"] < high
    assert all(result["metrics"]["test"]["cider"] > control["cider"] for control in result["controls"].values())
    assert result["promotion"] == {"promoted": True, "reason": "there was no champion"}
    assert {line.split()[0] for line in log.splitlines()} == {"hash", "device:", "encode", "train", "evaluate"}


def test_a_finished_run_starts_no_ray(trained):
    (first, _), (again, log) = trained[1]["caption"], trained[1]["again"]
    assert again == first | {"features": {"encoded": 0, "reused": 71, "failed": 1}, "finished_earlier": True}
    assert log == ""


def test_mlflow_holds_parameters_curves_and_scores(trained):
    workspace, runs = trained
    result, client = runs["vqa"][0], connect(workspace)
    run = client.get_run(result["run_id"])
    assert run.info.status == "FINISHED"
    assert run.data.params["train.workers"] == "2"
    assert run.data.params["data.fingerprint"] == result["data_fingerprint"]
    assert run.data.metrics["test.prior.accuracy"] == result["controls"]["prior"]["accuracy"]
    curve = client.get_metric_history(run.info.run_id, "val_accuracy")
    assert sorted(point.step for point in curve) == list(range(1, 9))
    assert max(point.value for point in curve) == pytest.approx(result["metrics"]["val"]["accuracy"])
    listed = cli(workspace, "models")[0]["models"]
    assert [(entry["model"], entry["aliases"]) for entry in listed] == [
        (f"{t}/1", ["champion"]) for t in ("caption", "vqa")
    ]


def test_evaluate_gives_the_runs_scores(trained):
    workspace, runs = trained
    result, _ = cli(workspace, "evaluate", "vqa@champion")
    assert result["features"]["encoded"] == 0
    for part in "metrics", "intervals", "controls":
        assert result[part] == runs["vqa"][0][part]


def test_serve_predict_and_pyfunc_agree(trained, toys, tmp_path):
    workspace, _ = trained
    clips = [toys.root / "caption" / "videos" / f"video{number}.mp4" for number in range(6)]
    images = [toys.root / "vqa" / "images" / f"image{number}.jpg" for number in range(6)]
    (junk := tmp_path / "junk.mp4").write_bytes(b"junk")
    captioned, _ = cli(workspace, "predict", "caption", *clips, junk, "--out", tmp_path / "out.json")
    answered, _ = cli(workspace, "predict", "vqa/1", *images, "--question", QUESTION)
    captions, answers = [p["caption"] for p in captioned["predictions"]], [p["answer"] for p in answered["predictions"]]
    assert len(set(captions)) > 1
    assert [failure["media"] for failure in captioned["failures"]] == [str(junk)]
    assert json.loads((tmp_path / "out.json").read_text()) == captioned

    mlflow.set_tracking_uri(tracking_uri(workspace))
    rows = [{"media": image.read_bytes(), "question": QUESTION} for image in images]
    assert mlflow.pyfunc.load_model("models:/vqa@champion").predict(rows) == [{"answer": a} for a in answers]
    mlflow.set_tracking_uri(None)

    port = free_port()
    with background(command(workspace, "serve", "--port", port, "--json"), stdout=subprocess.PIPE) as server:
        url = json.loads(server.stdout.readline())["url"]
        assert url == f"http://127.0.0.1:{port}"

        def post(task, file, **fields):
            return requests.post(f"{url}/{task}", fields, files={"file": file.read_bytes()}, timeout=60)

        assert requests.get(f"{url}/healthz", timeout=60).json() == {"status": "ok"}
        assert requests.get(f"{url}/models", timeout=60).json() == {"models": {"caption": "caption/1", "vqa": "vqa/1"}}
        assert post("caption", junk).status_code == 422
        assert post("vqa", images[0], question=" ").status_code == 422
        for clip, caption in zip(clips, captions, strict=True):
            assert post("caption", clip).json() == {"caption": caption, "model": "caption/1"}
        for image, answer in zip(images, answers, strict=True):
            assert post("vqa", image, question=QUESTION).json() == {"answer": answer, "model": "vqa/1"}
        assert listeners(server) == {"127.0.0.1"}
        server.send_signal(signal.SIGTERM)
        assert server.wait(60) == 0
    assert not listening(port)


def test_extraction_killed_halfway_resumes_with_nothing_lost_or_doubled(toys, workspace, tmp_path):
    draw_images(data := tmp_path / "data", 400)
    arguments = ["extract", "vqa", *toys.overrides("vqa", data), "features.size=320"]
    job = toys.job("vqa", "features.size=320", data=data)
    dataset, streams = Dataset.read(job, workspace), pin_streams(job)
    store = stores_of(streams, workspace)["media"]

    with background(command(workspace, *arguments)) as process:
        wait_for(store.stored_keys, process)
        assert listeners(process) == {"127.0.0.1"}
        wait_for(lambda: len(store.stored_keys()) >= 100, process)
        kill(process)
    before = len(store.stored_keys())
    assert before < 400

    result, _ = cli(workspace, *arguments)
    assert result["features"]["encoded"] + result["features"]["reused"] == 400
    assert before <= result["features"]["reused"] < 400
    keys = pq.read_table(store.folder)["key"].to_pylist()
    assert sorted(keys) == sorted(set(dataset.examples["media_key"].to_pylist()))

    encode_here(dataset, streams, unbroken := Workspace.at(tmp_path / "unbroken"))
    expected = dict(stores_of(streams, unbroken)["media"].read(keys))
    for key, tokens in store.read(keys):
        np.testing.assert_allclose(tokens, expected[key], atol=2e-3)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.media=/no/such/folder", "data.media: /no/such/folder is not a folder"),
        ("data.annotations=/no/such.json", "data.annotations: /no/such.json does not exist"),
        ("data.format=msrvt", "did you mean msrvtt?"),
        ("features.encoder=/no/encoder", "/no/encoder is not a folder"),
        ("train.epoch=3", "did you mean train.epochs?"),
    ],
)
def test_a_wrong_path_or_key_is_one_line_before_ray_starts(toys, workspace, override, message):
    result, log = cli(workspace, "run", "caption", *toys.overrides("caption"), override, status=1)
    assert [line for line in log.splitlines() if not line.startswith("hash")] == [f"error: {result['error']}"]
    assert message in log
