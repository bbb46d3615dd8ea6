"""The files in `serve/` on a running cluster, and the soak."""

import json
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx2
import pytest
import yaml

from benchmarks.soak import fifths, soak
from tests.commands import BIN, background, free_port, ray_head, wait_for
from tests.servers import Remote, move_champion, under_load
from vqa_ray.media.files import media_files

pytestmark = pytest.mark.slow


def shipped(name, folder, workspace=None):
    """A copy on a free port that scales sooner, and a client of it."""
    config = yaml.safe_load((Path(__file__).parents[1] / "serve" / name).read_text())
    config["http_options"]["port"] = port = free_port()
    (application,) = config["applications"]
    application["args"]["workspace"] = workspace and str(workspace.root)
    scaling = {"target_ongoing_requests": 2, "downscale_delay_s": 5, "look_back_period_s": 5, "metrics_interval_s": 1}
    application["deployments"][0]["autoscaling_config"] |= scaling | {"max_replicas": 2}
    (file := folder / name).write_text(json.dumps(config))
    return file, Remote(base_url=f"http://127.0.0.1:{port}", timeout=120)


def answers(client):
    with suppress(httpx2.TransportError):
        return client.get("/healthz").is_success


def test_serve_run_takes_the_cpu_file(champions, toys, tmp_path):
    config, client = shipped("cpu.yaml", tmp_path)
    env = os.environ | {"VQA_RAY_WORKSPACE": str(champions.root)}
    with background([BIN / "serve", "run", "--address=local", config], env=env) as server:
        wait_for(lambda: answers(client), server, 120)
        assert client.ask(toys.image(0)).json()["model"] == "vqa/1"
        assert client.get("/search", params={"q": "red"}).json()["model"] == "tags/1"
        server.send_signal(signal.SIGINT)
        server.wait(60)


def test_serve_deploy_takes_the_gpu_file_and_replicas_follow_the_load(champions, toys, tmp_path):
    """The GPUs are only declared, so the replicas compute on the CPU."""
    config, client = shipped("gpu.yaml", tmp_path, champions)
    with ray_head("--num-cpus=8", "--num-gpus=2") as (env, dashboard):
        subprocess.run([BIN / "serve", "deploy", config, "--address", dashboard], env=env, check=True)

        def replicas():
            headers = {"Authorization": f"Bearer {env['RAY_AUTH_TOKEN']}"}
            status = httpx2.get(f"{dashboard}/api/serve/applications/", headers=headers, timeout=60).json()
            own = status["applications"]["vqa-ray"]["deployments"]["Endpoints"]
            assert own["required_resources"] == {"CPU": 4, "GPU": 1}
            return [replica["state"] for replica in own["replicas"]]

        wait_for(lambda: answers(client))
        with under_load(client, toys) as outcomes:
            wait_for(lambda: replicas() == ["RUNNING"] * 2)
            move_champion(champions, "vqa/2")
            wait_for(lambda: all(set(own[-20:]) == {(200, "vqa/2")} for own in outcomes))
        assert {status for own in outcomes for status, _ in own} == {200}
        wait_for(lambda: replicas() == ["RUNNING"])


def test_in_a_soak_memory_is_flat_and_nothing_answers_500(champions, toys):
    images, clips = (media_files(toys.root / folder) for folder in ("vqa", "caption"))
    statuses, memory = soak(champions, images, clips, 600, "cache_mib=1")
    assert statuses.keys() == {200, 422, "left early"}
    medians = fifths(memory)
    print(statuses, medians)
    # For some minutes, large uploads still raise the buffers of the proxy, the object store and the decoders.
    assert max(medians[3:]) < 1.05 * medians[2]
