"""Models to serve, and clients of the endpoints: in this process, or through `vqa-ray serve`."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import httpx2
import pytest
from fastapi.testclient import TestClient

from tests.commands import background, command, free_port
from tests.toys import register, without_ray
from vqa_ray.pipeline.run import run_job
from vqa_ray.serving.api import build_api
from vqa_ray.serving.engine import Engine
from vqa_ray.serving.guards import Access
from vqa_ray.serving.lineup import Lineup
from vqa_ray.serving.settings import parse_settings
from vqa_ray.tracking.model import Model
from vqa_ray.tracking.registry import Registry
from vqa_ray.workspace import Workspace

QUESTION = "what colour is the circle?"


def register_all(toys, root):
    workspace = Workspace.at(root)
    register(toys.job("caption"), workspace)
    for seed, epochs in (0, 8), (1, 2), (2, 1):
        register(toys.job("vqa", f"seed={seed}", f"train.epochs={epochs}"), workspace)
    with without_ray() as cluster:
        run_job(toys.job("tags"), workspace, cluster=cluster)
    registry = Registry(workspace)
    for name in "caption/1", "vqa/1":
        registry.promote(registry.resolve(name), pin=False)
    (registry.download(registry.resolve("vqa/3")) / "weights.safetensors").write_bytes(b"damaged")
    return workspace


def move_champion(workspace, version):
    """As MLflow's UI does it."""
    name, number = version.split("/")
    Registry(workspace).client.set_registered_model_alias(name, "champion", number)


def nearly(prediction):
    """A batch rounds its numbers a little differently."""
    if isinstance(prediction, dict):
        return {key: nearly(value) for key, value in prediction.items()}
    if isinstance(prediction, list):
        return list(map(nearly, prediction))
    return pytest.approx(prediction, abs=2e-3)


class Requests:
    def upload(self, task, content, **fields):
        return self.post(f"/{task}", data=fields, files={"file": content})

    def ask(self, content, question=QUESTION, **fields):
        return self.upload("vqa", content, question=question, **fields)

    def offered(self, name):
        return next(entry for entry in self.get("/models").json()["models"] if entry["name"] == name)


class Local(Requests, TestClient):
    pass


class Remote(Requests, httpx2.Client):
    pass


@contextmanager
def in_process(workspace, *arguments, token=None, behind_proxy=False):
    """It looks at the registry again only on `client.lineup.refresh()`."""
    settings, registry = parse_settings(arguments, workspace, behind_proxy), Registry(workspace)
    lineup, engine = Lineup(registry, settings.models), Engine(settings, cores=2, gpu=False)
    lineup.start(lambda version: Model.load(registry, version, gpu=False), poll_seconds=3600)
    lineup.stop()
    with Local(build_api(lineup, engine, Access(token, behind_proxy)), "http://127.0.0.1") as client:
        client.lineup, client.engine = lineup, engine
        yield client


@contextmanager
def served(workspace, *arguments, env=None):
    arguments = command(workspace, "serve", *arguments, "--port", free_port(), "--json")
    with background(arguments, stdout=subprocess.PIPE, env=env) as process:
        summary = json.loads(process.stdout.readline())
        with Remote(base_url=summary["url"], timeout=120) as client:
            client.process, client.summary = process, summary
            yield client
        process.terminate()
        assert process.wait(60) == 0


@contextmanager
def under_load(server, toys):
    """Gives each client's outcomes so far: its requests' status, and the version that answered."""
    outcomes, stop = [[] for _ in range(8)], Event()

    def client(own):
        while not stop.is_set():
            response = server.ask(toys.image(len(own) % 96))
            own.append((response.status_code, response.is_success and response.json()["model"]))

    with ThreadPoolExecutor(len(outcomes)) as pool:
        running = pool.map(client, outcomes)
        try:
            yield outcomes
        finally:
            stop.set()
        list(running)
