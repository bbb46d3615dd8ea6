"""The whole chain through the command line, on real Ray, MLflow and HTTP."""

import json
import os
import shutil
import signal
import subprocess
from hashlib import sha256
from pathlib import Path

import mlflow
import numpy as np
import pyarrow.parquet as pq
import pytest
import requests

from tests.commands import background, cli, command, free_port, kill, listeners, listening, wait_for
from tests.toys import prepare, without_ray
from vqa_ray.datasets.shapes import draw_images
from vqa_ray.features.dataset import Dataset
from vqa_ray.features.store import stores_of
from vqa_ray.features.stream import pin_streams
from vqa_ray.pipeline.run import run_job
from vqa_ray.tracking.client import connect, tracking_uri
from vqa_ray.workspace import Workspace

QUESTION = "what colour is the circle ?"


@pytest.fixture(scope="module")
def trained(toys, tmp_path_factory):
    """A workspace with each task's champion. One clip is damaged, and the encoders' folders are gone."""
    root = tmp_path_factory.mktemp("trained")
    own, workspace = type(toys)(shutil.copytree(toys.root, root / "toys")), Workspace.at(root / "workspace")
    (own.root / "caption" / "videos" / "video1.mp4").write_bytes(b"not a video")
    grounded = [f"features.encoder={own.root / 'siglip'}", "decode.samples=16"]
    arguments = {
        "caption": ["run", "caption", *own.overrides("caption"), *grounded, "train.epochs=40", "train.patience=40"],
        "vqa": ["run", "vqa", *own.overrides("vqa"), "train.workers=2"],
        "tags": ["run", "tags", *own.overrides("tags"), grounded[0], "train.workers=2", "device=cpu"],
    }
    runs = {task: cli(workspace, *arguments[task]) for task in arguments}
    runs["again"] = cli(workspace, *arguments["caption"])
    for encoder in "vit", "siglip", "bert":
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
    assert {line.split()[0] for line in log.splitlines()} == {"hash", "run:", "device:", "encode", "train", "evaluate"}


def test_a_finished_run_starts_no_ray(trained):
    (first, _), (again, log) = trained[1]["caption"], trained[1]["again"]
    assert again == first | {"features": {"encoded": 0, "reused": 71, "failed": 1}, "finished_earlier": True}
    assert log == ""


def test_a_fit_over_shards_on_ray_matches_a_whole_one(trained, toys, workspace):
    sharded, log = trained[1]["tags"]
    assert "summarise" in log
    with without_ray() as cluster:
        whole = run_job(toys.job("tags", f"features.encoder={toys.root / 'siglip'}"), workspace, cluster=cluster)
    correlations = pytest.approx(whole["training"]["correlations"], abs=1e-4)  # Batches round features differently.
    assert sharded["training"] == whole["training"] | {"correlations": correlations}
    assert sharded["metrics"] == whole["metrics"]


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
        (f"{t}/1", ["champion"]) for t in ("caption", "tags", "vqa")
    ]


def test_a_vqa_report_shows_errors_and_the_masking_drops(trained, page):
    result, _ = trained[1]["vqa"]
    page.goto(Path(result["report"]).as_uri())
    counts = page.locator(".confusion").first.locator("td").all_inner_texts()
    assert sum(int(count.strip() or 0) for count in counts) == result["examples"]["test"]
    masked = result["masks"]["attributes"]
    assert 0 < masked["changed"] < result["examples"]["test"]
    assert f"{masked['drop']:.3f}" in page.locator("tr", has_text="attributes").inner_text()
    best, worst, _ = (part.locator("div > small").first.inner_text() for part in page.locator(".examples").all())
    assert (best.split()[1], worst.split()[1]) == ("1.00", "0.00")


def test_evaluate_gives_the_runs_scores(trained):
    workspace, runs = trained
    result, _ = cli(workspace, "evaluate", "vqa@champion")
    assert result["features"]["encoded"] == 0
    for part in "metrics", "intervals", "controls":
        assert result[part] == runs["vqa"][0][part]


def test_a_nightly_predict_does_only_what_is_new_and_loses_nothing(trained, toys, tmp_path):
    workspace, out = trained[0], tmp_path / "captions.parquet"
    draw_images(tmp_path / "drawn", 265)
    (bucket := tmp_path / "bucket").mkdir()
    images = sorted((tmp_path / "drawn" / "images").iterdir())

    def night(arrivals, *arguments):
        for image in arrivals:
            shutil.copy(image, bucket)
        result, log = cli(workspace, "predict", "caption", bucket, *arguments, "--out", out)
        return result, "device:" in log, pq.read_table(out).to_pylist()

    (bucket / "half-uploaded.mp4").write_bytes(b"junk")
    result, on_ray, first = night(images[:260])
    assert (result["files"], on_ray) == ({"predicted": 260, "reused": 0, "failed": 1}, True)
    assert {row["model"] for row in first} == {"caption/1"}
    assert all(row["content_hash"] == sha256(Path(row["media"]).read_bytes()).hexdigest() for row in first)
    assert [(Path(row["media"]).name, row["caption"]) for row in first if row["error"]] == [("half-uploaded.mp4", None)]

    shutil.copy(images[260], bucket / "half-uploaded.mp4")
    shutil.copy(images[261], bucket / os.fsdecode(b"caf\xe9.jpg"))
    result, on_ray, second = night(images[262:])
    assert (result["files"], on_ray) == ({"predicted": 5, "reused": 260, "failed": 0}, False)
    assert all(row in second for row in first if not row["error"])
    assert result["earlier_out"] is None

    result, _, third = night([], "decode.n_best=3")
    assert result["features"]["encoded"] == 0
    assert [row["captions"][0] for row in third] == [row["caption"] for row in second]  # On Ray or not.
    assert pq.read_table(result["earlier_out"]).to_pylist() == second


def test_predict_and_score_give_what_evaluate_does(trained, toys, tmp_path):
    workspace, overrides = trained[0], toys.overrides("caption")
    clips = Dataset.read(toys.job("caption"), workspace).split("test")["path"].to_pylist()
    cli(workspace, "predict", "caption", *clips, "decode.method=beam", "--out", tmp_path / "test.csv")
    labels = [key for key in overrides if key.startswith(("data.format", "data.annotations"))]
    scored, _ = cli(workspace, "score", tmp_path / "test.csv", *labels)
    evaluated, _ = cli(workspace, "evaluate", "caption", "decode.method=beam")
    assert scored["metrics"] == pytest.approx(evaluated["metrics"]["test"])


def test_serve_predict_and_pyfunc_agree(trained, toys, tmp_path):
    workspace, _ = trained
    clips = [toys.root / "caption" / "videos" / f"video{number}.mp4" for number in range(6)]
    images = [toys.root / "vqa" / "images" / f"image{number}.jpg" for number in range(6)]
    (junk := tmp_path / "junk.mp4").write_bytes(b"junk")
    captioned, _ = cli(workspace, "predict", "caption", *clips, junk)
    answered, _ = cli(workspace, "predict", "vqa/1", *images, "--question", QUESTION)
    captions, answers = [p["caption"] for p in captioned["predictions"]], [p["answer"] for p in answered["predictions"]]
    assert len(set(captions)) > 1
    assert [failure["media"] for failure in captioned["failures"]] == [str(junk)]

    mlflow.set_tracking_uri(tracking_uri(workspace))
    rows = [{"media": image.read_bytes(), "question": QUESTION} for image in images]
    loaded = mlflow.pyfunc.load_model("models:/vqa@champion").predict(rows)
    assert [prediction["answer"] for prediction in loaded] == answers
    mlflow.set_tracking_uri(None)

    (tagged,) = cli(workspace, "predict", "tags", images[0])[0]["predictions"]
    searched = cli(workspace, "search", "tags", "a red circle")[0]["results"]
    port = free_port()
    with background(command(workspace, "serve", "--port", port, "--json"), stdout=subprocess.PIPE) as server:
        url = json.loads(server.stdout.readline())["url"]
        assert url == f"http://127.0.0.1:{port}"

        def post(task, file, **fields):
            return requests.post(f"{url}/{task}", fields, files={"file": file.read_bytes()}, timeout=60)

        assert requests.get(f"{url}/healthz", timeout=60).json() == {"status": "ok"}
        offered = requests.get(f"{url}/models", timeout=60).json()["models"]
        assert [entry["model"] for entry in offered] == ["caption/1", "vqa/1", "tags/1"]
        assert post("caption", junk).status_code == 422
        assert post("vqa", images[0], question=" ").status_code == 422
        for clip, caption in zip(clips, captions, strict=True):
            assert post("caption", clip).json() == {"caption": caption, "model": "caption/1"}
        for image, expected in zip(images, loaded, strict=True):
            assert post("vqa", image, question=QUESTION).json() == expected | {"model": "vqa/1"}
        assert {"media": str(images[0])} | post("tags", images[0]).json() == tagged | {"model": "tags/1"}
        found = requests.get(f"{url}/search", {"q": "a red circle"}, timeout=60).json()["results"]
        assert found == [{"media": item["media"], "score": item["score"]} for item in searched]
        assert listeners(server) == {"127.0.0.1"}
        server.send_signal(signal.SIGTERM)
        assert server.wait(60) == 0
    assert not listening(port)


@pytest.mark.parametrize(("frames", "addresses"), [(1, set()), (64, {"127.0.0.1"})], ids=["here", "on Ray Data"])
def test_extraction_killed_halfway_resumes_with_nothing_lost_or_doubled(toys, workspace, tmp_path, frames, addresses):
    draw_images(data := tmp_path / "data", 400)
    settings = "features.size=320", f"features.frames={frames}"
    arguments, job = ["extract", "vqa", *toys.overrides("vqa", data), *settings], toys.job("vqa", *settings, data=data)
    dataset, streams = Dataset.read(job, workspace), pin_streams(job, workspace)
    store = stores_of(streams, workspace)["media"]

    with background(command(workspace, *arguments)) as process:
        wait_for(store.locate, process)
        assert listeners(process) == addresses
        wait_for(lambda: len(store.locate()) >= 100, process)
        kill(process)
    before = len(store.locate())
    assert before < 400

    result, _ = cli(workspace, *arguments)
    assert result["features"]["encoded"] + result["features"]["reused"] == 400
    assert before <= result["features"]["reused"] < 400
    keys = pq.read_table(store.folder)["key"].to_pylist()
    assert sorted(keys) == sorted(set(dataset.examples["media_key"].to_pylist()))

    prepare(job, unbroken := Workspace.at(tmp_path / "unbroken"))
    expected = dict(stores_of(streams, unbroken)["media"].read(keys))
    for key, tokens in store.read(keys):
        np.testing.assert_allclose(tokens, expected[key], atol=2e-3)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.media=/no/such/folder", "data.media: /no/such/folder is not a folder"),
        ("data.annotations=/no/such.json", "data.annotations: /no/such.json does not exist"),
        ("data.format=msrvt", "did you mean msrvtt?"),
        ("features.encoder=/no/encoder", "/no/encoder is not a checkpoint file"),
        ("train.epoch=3", "did you mean train.epochs?"),
    ],
)
def test_a_wrong_path_or_key_is_one_line_before_ray_starts(toys, workspace, override, message):
    result, log = cli(workspace, "run", "caption", *toys.overrides("caption"), override, status=1)
    assert [line for line in log.splitlines() if not line.startswith("hash")] == [f"error: {result['error']}"]
    assert message in log
