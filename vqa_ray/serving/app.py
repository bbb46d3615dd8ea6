"""The Serve deployment. `serve/config.yaml` and `vqa-ray serve` both run `build`."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import ray
from pydantic import PositiveInt
from ray import serve
from ray.serve._private import replica

from vqa_ray.config import Section
from vqa_ray.errors import UserError
from vqa_ray.tasks import TASKS
from vqa_ray.tracking.registry import Registry, Version
from vqa_ray.workspace import Workspace

if TYPE_CHECKING:
    from fastapi import FastAPI

TOKEN_VARIABLE = "VQA_RAY_TOKEN"


class Settings(Section):
    workspace: str | None = None
    """By default `VQA_RAY_WORKSPACE`."""
    models: tuple[str, ...] = ()
    """By default, the champions named after the tasks."""
    threads: PositiveInt = 1


@serve.deployment(max_ongoing_requests=8, max_constructor_retry_count=1)
@serve.ingress()
class Endpoints:
    def __init__(self, workspace: Workspace, versions: dict[str, Version], threads: int, token: str | None) -> None:
        # Imported here, so that only replicas pay for torch.
        import torch

        from vqa_ray.pipeline.models import load_bundle
        from vqa_ray.serving.api import Served, build_api
        from vqa_ray.training.predictor import Predictor

        _confine_replica()
        torch.set_num_threads(threads)
        registry, gpu = Registry(workspace), bool(ray.get_gpu_ids())
        models = {task: Served(str(v), Predictor(load_bundle(registry, v, gpu))) for task, v in versions.items()}
        for bundle in (model.predictor.bundle for model in models.values() if model.predictor.bundle.index):
            with suppress(UserError):  # So that no request waits for the text encoders to load, or for the disk.
                bundle.searched.nearest(bundle.query("a first query"), 1)
        self.api = build_api(models, token)

    def __serve_build_asgi_app__(self) -> "FastAPI":
        return self.api


def _confine_replica() -> None:
    """A replica opens a gRPC port on every interface, even when Ray itself is on loopback."""
    if ray.util.get_node_ip_address() == "127.0.0.1":
        listen = replica.add_port_to_grpc_server
        replica.add_port_to_grpc_server = lambda server, address: listen(server, "127.0.0.1:0")


def build(settings: Settings) -> serve.Application:
    workspace = Workspace.at(settings.workspace or os.environ.get("VQA_RAY_WORKSPACE", "workspace"))
    versions = choose_versions(workspace, settings.models)
    return Endpoints.bind(workspace, versions, settings.threads, os.environ.get(TOKEN_VARIABLE))  # type: ignore[attr-defined]


def choose_versions(workspace: Workspace, references: Sequence[str]) -> dict[str, Version]:
    """The version to serve for each task."""
    registry = Registry(workspace)
    chosen: dict[str, Version] = {}
    for version in map(registry.resolve, references) if references else filter(None, map(registry.champion, TASKS)):
        task = version.tags.get("task", "")
        if task not in TASKS:
            raise UserError(f"{version} was not registered by vqa-ray")
        if chosen.setdefault(task, version) != version:
            raise UserError(f"{chosen[task]} and {version} are both {task} models; serve one for each task")
    if not chosen:
        raise UserError(f"no model named {' or '.join(TASKS)} has a champion; name the models to serve")
    return chosen
