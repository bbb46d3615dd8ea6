"""Joins the cluster in `RAY_ADDRESS`, or starts a private one, when a stage first needs it."""

import logging
import os
import re
import secrets
import sys
from functools import cached_property
from typing import Self
from unittest.mock import patch

import ray
from ray._private import auto_init_hook, ray_constants, state
from ray._private.node import Node

from vqa_ray.config import Device
from vqa_ray.errors import UserError
from vqa_ray.pipeline.hardware import Hardware, Nodes
from vqa_ray.progress import say

UNBOUNDED_NODES = 1000

EMBEDDED_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Ray's switch for listening on loopback alone.
    "RAY_USAGE_STATS_ENABLED": "0",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
}


class Cluster:
    """A context manager. Ray starts on the first use of `hardware`, so a job with nothing to do skips it."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.connected = False
        self.embedded = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.connected:
            ray.shutdown()

    @cached_property
    def hardware(self) -> Hardware:
        self.start()
        hardware = Hardware.choose(_launchable() or _running(), self.device)
        say(f"device: {hardware}")
        return hardware

    def start(self) -> None:
        if not ray.is_initialized():
            self._connect()

    def check_workers(self, workers: int) -> None:
        """One worker on any device needs no check, and so no Ray."""
        if workers > 1 or self.device == "gpu":
            self.hardware.check_workers(workers)

    def idle_cpus(self) -> list[int]:
        if self.embedded:  # All ours, though Ray is slow to report those that extraction has just freed.
            return [self.hardware.cpus]
        return [int(free.get("CPU", 0)) for free in state.available_resources_per_node().values()]

    def _connect(self) -> None:
        # Under `uv run`, Ray would build its workers a new environment, which can lack Ray itself.
        ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
        # A library's thread that outlives `ray.shutdown` would otherwise join, or start, another cluster.
        auto_init_hook.enable_auto_connect = False
        quiet = {"log_to_driver": False, "logging_level": logging.ERROR}
        self.connected = True
        if (address := os.environ.get("RAY_ADDRESS") or "local") != "local":
            try:
                ray.init(address, **quiet)
            except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
                raise UserError(f"cannot join RAY_ADDRESS={address}: {error}") from error
            return
        self.embedded = True
        os.environ.update(EMBEDDED_ENVIRONMENT)
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))  # Else Ray writes one into the home folder.
        ray_constants.ENABLE_RAY_CLUSTER = False
        # With no dashboard, all that this server does is ask cloud metadata addresses for usage reports.
        with patch.object(Node, "start_api_server"):
            ray.init("local", include_dashboard=False, **quiet)


def this_node() -> dict[str, str]:
    """A label selector."""
    return {"ray.io/node-id": ray.get_runtime_context().get_node_id()}


def silence(*loggers: str) -> None:
    """Keeps Ray's libraries off the terminal. Their failures reach us as exceptions."""
    for name in loggers:
        logger = logging.getLogger(name)
        logger.handlers = [h for h in logger.handlers if not isinstance(h, logging.StreamHandler)] or [
            logging.NullHandler()
        ]
        logger.propagate = False


def root_cause(error: Exception | str) -> str:
    """The line that says what went wrong, out of the tracebacks and advice that Ray wraps it in."""
    causes = re.findall(r"^(?:\w+\.)*(\w*(?:Error|Exception): .+)", str(error), re.MULTILINE)
    ours = [cause.removeprefix("UserError: ") for cause in causes if cause.startswith("UserError: ")]
    return [*ours, *causes, str(error)][0]


def _running() -> list[Nodes]:
    resources = (node["Resources"] for node in ray.nodes() if node["Alive"])
    return [Nodes(int(held.get("CPU", 0)), int(held.get("GPU", 0))) for held in resources]


def _launchable() -> list[Nodes]:
    """The autoscaler's node types: an idle cluster has no GPU node running."""
    config = state.state.get_cluster_config()
    groups = [
        Nodes(
            int(group.resources.get("CPU", 0)),
            int(group.resources.get("GPU", 0)),
            group.max_count if group.max_count >= 0 else UNBOUNDED_NODES,
        )
        for group in (config.node_group_configs if config else [])
    ]
    return [group for group in groups if group.cpus or group.gpus]
