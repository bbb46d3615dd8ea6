"""Faults, a shared cluster and the demo."""

import shutil
import signal
import subprocess

import pytest
import requests

from tests.commands import BIN, background, cli, command, kill, listeners, ray_head, wait_for
from tests.toys import videomae_checkpoint
from vqa_ray.tracking.client import connect
from vqa_ray.training.checkpoints import LATEST
from vqa_ray.training.state import Checkpoint

pytestmark = pytest.mark.slow


def test_the_demo_beats_its_controls(workspace):
    result, _ = cli(workspace, "demo")
    for task, headline in ("caption", "cider"), ("vqa", "accuracy"):
        run = result["tasks"][task]["run"]
        assert run["beats_controls"]
        assert all(run["metrics"]["test"][headline] > 2 * control[headline] for control in run["controls"].values())
    assert result["tasks"]["tags"]["run"]["beats_controls"]


def test_an_interrupted_run_resumes_and_ends_as_an_unbroken_one(toys, workspace):
    arguments = [
        "run",
        "vqa",
        *toys.overrides("vqa"),
        "train.epochs=60",
        "train.patience=60",
        "train.workers=2",
        "model.dropout=0.1",
    ]

    def epochs():
        try:
            return len(Checkpoint.read(max(workspace.runs.rglob(LATEST))).progress.history)
        except OSError, ValueError:  # None yet.
            return 0

    with background(command(workspace, *arguments)) as process:
        wait_for(lambda: epochs() >= 3, process)
        assert listeners(process) == {"127.0.0.1"}
        assert "another process" in cli(workspace, *arguments, status=1)[0]["error"]
        kill(process)
    done = epochs()
    with background(command(workspace, *arguments)) as process:
        wait_for(lambda: epochs() >= done + 3, process)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    resumed, _ = cli(workspace, *arguments)
    unbroken, _ = cli(workspace, *arguments, "--force")
    assert (resumed["model"], unbroken["model"]) == ("vqa/1", "vqa/2")

    client = connect(workspace)
    assert len(client.search_runs([client.get_experiment_by_name("vqa").experiment_id])) == 2
    ours, theirs = (client.get_metric_history(result["run_id"], "val_loss") for result in (resumed, unbroken))
    assert {point.step: point.value for point in ours} == {point.step: point.value for point in theirs}
    assert len(ours) == 60


def test_a_submitted_job_trains(toys, workspace):
    with ray_head("--num-cpus=2") as (env, jobs):
        submit = [BIN / "ray", "job", "submit", "--address", jobs, "--"]
        job = command(workspace, "run", "caption", *toys.overrides("caption"), "train.workers=2")
        outside = {name: value for name, value in env.items() if name != "RAY_ADDRESS"}
        done = subprocess.run([*submit, *job], env=outside, capture_output=True, text=True, timeout=600)
        assert (done.returncode, "promoted to champion" in done.stdout) == (0, True), done.stdout
        failed = subprocess.run([*submit, *job, "train.workers=3"], env=outside, capture_output=True, text=True)
        assert (failed.returncode, "more than 2 CPUs" in failed.stdout) == (1, True)


def test_with_gpus_encoders_run_in_gpu_actors(toys, workspace):
    """The GPU is only declared, so the actor computes on the CPU."""
    with ray_head("--num-cpus=1", "--num-gpus=1") as (env, jobs):
        result, log = cli(workspace, "extract", "vqa", *toys.overrides("vqa"), env=env)
        headers = {"Authorization": f"Bearer {env['RAY_AUTH_TOKEN']}"}
        tasks = requests.get(f"{jobs}/api/v0/tasks?detail=1&limit=1000", headers=headers, timeout=60).json()
        actors = requests.get(f"{jobs}/api/v0/actors?detail=1", headers=headers, timeout=60).json()
    assert "device: gpu" in log
    assert result["features"] == {"encoded": 96, "reused": 0, "failed": 0}
    decoders = [task for task in tasks["data"]["result"]["result"] if "prepare_shard" in task["name"]]
    encoders = [actor for actor in actors["data"]["result"]["result"] if "GpuWorker" in actor["class_name"]]
    assert decoders and all("GPU" not in task["required_resources"] for task in decoders)
    assert encoders and all(actor["required_resources"]["GPU"] == 1 for actor in encoders)


def test_a_job_that_loses_too_much_fails_and_says_which(toys, workspace, tmp_path):
    data = tmp_path / "data"
    shutil.copytree(toys.root / "caption", data)
    for number in range(10):
        (data / "videos" / f"video{number}.mp4").write_bytes(b"junk %d" % number)
    result, log = cli(workspace, "run", "caption", *toys.overrides("caption", data), status=1)
    assert "10 of 72 examples have no features" in log
    assert {failure["media"] for failure in result["failures"]} == {f"video{number}" for number in range(10)}
    result, _ = cli(workspace, "extract", "caption", *toys.overrides("caption", data), "data.max_lost_share=0.2")
    assert result["features"] == {"encoded": 0, "reused": 62, "failed": 10}


def test_a_workers_error_reaches_the_user_as_its_cause(toys, workspace):
    wrong = toys.root / "bert"
    job = ["vqa", *toys.overrides("vqa"), f"features.encoder={wrong}"]
    result, _ = cli(workspace, "extract", *job, "features.frames=256", status=1)  # Too many to encode without Ray.
    assert result["error"] == f"extraction failed: {wrong} is not an image encoder"


def test_a_study_of_videomaes_periods_encodes_once(toys, workspace, tmp_path):
    videomae_checkpoint(tmp_path / "videomae")
    data = [key for key in toys.overrides("caption") if key.startswith("data.")]
    job = ["caption-videomae", *data, f"features.encoder={tmp_path / 'videomae'}", "model.width=32", "train.epochs=1"]
    assert cli(workspace, "extract", *job, "features.period=8")[0]["features"]["encoded"] == 72
    for period in 16, 32:
        assert cli(workspace, "run", *job, f"features.period={period}")[0]["features"]["reused"] == 72
    result, _ = cli(workspace, "predict", "caption-videomae/2", toys.root / "caption" / "videos")
    assert (result["features"]["encoded"], len(result["predictions"])) == (0, 72)


def test_grounded_pieces_train_on_two_workers_after_one_extraction(toys, workspace):
    job = ["caption", *toys.overrides("caption"), f"features.encoder={toys.root / 'siglip'}", "vocabulary.merges=80"]
    assert "encode phrases" in cli(workspace, "extract", *job)[1]
    result, log = cli(workspace, "run", *job, "train.workers=2")
    assert "encode" not in log
    assert result["metrics"]["test"]["bleu1"] > 0.4


def test_with_gpus_a_vqa_model_predicts_in_gpu_actors(toys, workspace):
    cli(workspace, "run", "vqa", *toys.overrides("vqa"))
    arguments = ["predict", "vqa", toys.root / "vqa" / "images", "--question", "what shape is it?"]
    here, _ = cli(workspace, *arguments)
    shutil.rmtree(workspace.predictions)
    with ray_head("--num-cpus=1", "--num-gpus=1") as (env, _):
        result, log = cli(workspace, *arguments, "device=gpu", env=env)
    assert "device: gpu" in log
    assert result["predictions"] == here["predictions"]
