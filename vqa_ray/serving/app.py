"""The Serve deployment. The files in `serve/` and `vqa-ray serve` run the same one."""

import os
from collections.abc import Callable
from typing import Any

import ray
from fastapi import FastAPI
from ray import serve
from ray.serve._private import replica
from ray.serve.config import BackpressureConfig
from ray.serve.context import _get_global_client
from starlette.responses import PlainTextResponse

from vqa_ray.serving.guards import RETRY_SECONDS, TOKEN_VARIABLE, Access
from vqa_ray.serving.lineup import Lineup
from vqa_ray.serving.metrics import Meter, scrape
from vqa_ray.serving.settings import Settings
from vqa_ray.tracking.registry import Registry, Version
from vqa_ray.workspace import Workspace

KERNELS = 128
# MLflow's client would retry for minutes, in which nothing is swapped or reported. The next poll is the retry.
IMPATIENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "20"}


@serve.deployment(
    max_constructor_retry_count=1,
    graceful_shutdown_wait_loop_s=0.5,
    backpressure_config=BackpressureConfig(retry_after_s=RETRY_SECONDS),
)
@serve.ingress()
class Endpoints:
    def __init__(self, settings: Settings, access: Access, environment: dict[str, str]) -> None:
        access.check_address(_get_global_client().http_config.host, "behind_proxy: true")
        os.environ.update(IMPATIENT | dict(os.environ) | environment)
        confine_replica()
        # Imported here, so that only replicas pay for torch.
        from vqa_ray.devices import keep_freed_memory, limit_kernel_caches, use_threads
        from vqa_ray.serving.api import build_api
        from vqa_ray.serving.engine import Engine
        from vqa_ray.tracking.model import Model

        keep_freed_memory()
        limit_kernel_caches(KERNELS)
        cores, gpu = ray.get_runtime_context().get_assigned_resources().get("CPU", 1), bool(ray.get_gpu_ids())
        engine, registry = Engine(settings, max(1, int(cores)), gpu), Registry(Workspace.at(settings.workspace))

        def load(version: Version) -> Model:
            use_threads(1)
            return Model.load(registry, version, gpu)

        self.lineup = Lineup(registry, settings.models)
        self.lineup.start(load, settings.poll_seconds)
        self.api = build_api(self.lineup, engine, access)
        self.api.add_middleware(Meter)
        self.api.get("/metrics", name="metrics", response_class=PlainTextResponse)(scrape)

    def __serve_build_asgi_app__(self) -> FastAPI:
        return self.api

    def describe(self) -> list[dict[str, Any]]:
        return self.lineup.describe()


def confine_replica() -> None:
    """A replica opens a gRPC port on every interface, even when Ray itself is on loopback."""
    if ray.util.get_node_ip_address() == "127.0.0.1":
        listen = replica.add_port_to_grpc_server
        replica.add_port_to_grpc_server = lambda server, address: listen(server, "127.0.0.1:0")


def access_of(settings: Settings) -> Access:
    return Access(os.environ.get(TOKEN_VARIABLE, "").strip() or None, settings.behind_proxy)


def build(settings: Settings) -> serve.Application:
    return deployment(settings)()


def deployment(settings: Settings) -> Callable[..., serve.Application]:
    """A function from Serve's options to the application. Raises `UserError` if there is nothing to serve."""
    workspace = Workspace.at(settings.workspace)
    Lineup(Registry(workspace), settings.models)
    # Serve's proxy keeps a waiting request's whole body in memory, so it passes all on, for the replica to refuse.
    room = {"max_ongoing_requests": 4 * settings.limits.requests, "max_queued_requests": 2 * settings.limits.requests}
    # The replicas follow the registry that was just checked, whatever their nodes' environment names.
    environment = {"MLFLOW_TRACKING_URI": ""} | {
        name: os.environ[name] for name in os.environ if name.startswith("MLFLOW_")
    }
    arguments = settings.model_copy(update={"workspace": str(workspace.root)}), access_of(settings), environment
    return lambda **options: Endpoints.options(**room, **options).bind(*arguments)  # type: ignore[attr-defined]
