"""Ctrl-C, at each stage of a command."""

import subprocess
from contextlib import suppress

import psutil
import pytest

from tests.commands import background, command, descendants, free_port, interrupt, wait_for

pytestmark = pytest.mark.slow

ENDLESS = "train.epochs=5000", "train.patience=5000"
STAGES = {
    "decoding here": ("extract", "media.isolated", "features.size=2048"),
    "decoding on Ray Data": ("extract", "ray::MapBatches", "features.size=512", "features.frames=256"),
    "starting Ray": ("run", "gcs_server", *ENDLESS),
    "starting Ray's node": ("run", "raylet", *ENDLESS),
    "training": ("run", "ray::RayTrainWorker", *ENDLESS, "train.workers=2"),
    "tuning": ("tune", "ray::ImplicitFunc", *ENDLESS),
    "looking a model up": ("predict", "multiprocessing"),
    "starting Serve": ("serve", "ServeController"),
    "starting a replica": ("serve", "ServeReplica"),
    "MLflow's server": ("ui", "uvicorn"),
}


def has_started(process, mark):
    with suppress(psutil.Error):
        return any(mark in " ".join(member.cmdline()) for member in descendants(process))
    return False


@pytest.mark.parametrize("stage", STAGES)
def test_ctrl_c_leaves_no_process_and_no_traceback(toys, champions, tmp_path, stage):
    name, mark, *overrides = STAGES[stage]
    arguments = {
        "tune": ["vqa", "layers", *toys.overrides("vqa")],
        "predict": ["caption", toys.root / "caption"],
        "serve": ["--port", free_port()],
        "ui": ["--port", free_port()],
    }.get(name, ["vqa", *toys.overrides("vqa")])
    with (
        (tmp_path / "log").open("w") as log,
        background(command(champions, name, *arguments, *overrides), stdout=log, stderr=subprocess.STDOUT) as process,
    ):
        wait_for(lambda: has_started(process, mark), process)
        assert interrupt(process) == []
    assert process.returncode in ((0, 130) if name in ("serve", "ui") else (130,))
    assert name == "ui" or "Traceback" not in (tmp_path / "log").read_text()
