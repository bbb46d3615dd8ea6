"""Joins the cluster in `RAY_ADDRESS`, or starts a private one, when a stage first needs it."""

import logging
import os
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import ray
from ray._private import auto_init_hook, ray_constants
from ray._private.utils import get_num_cpus

from vqa_ray.config import Device
from vqa_ray.errors import UserError
from vqa_ray.pipeline import job_folder, nodes, reach
from vqa_ray.pipeline.autoscaler import launchable
from vqa_ray.pipeline.embedded import embedded_ray
from vqa_ray.pipeline.failures import MAX_RETRIES, failure
from vqa_ray.pipeline.hardware import Hardware, Nodes
from vqa_ray.progress import say
from vqa_ray.storage import Place
from vqa_ray.workspace import Workspace

TASKS_IN_FLIGHT = 2
"""For each CPU. A result waits in memory until those before it have been taken."""
MOST_SPREAD_CPUS = 64


class Cluster:
    """A context manager. Ray starts on the first use of `hardware`, so a job with nothing to do skips it."""

    def __init__(self, device: Device, workspace: Workspace | None = None) -> None:
        self.device, self.workspace = device, workspace
        self.connected = False
        self.embedded = False
        self._connection = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    @cached_property
    def hardware(self) -> Hardware:
        self.start()
        hardware = Hardware.choose(self._launchable or nodes.running(), self.device)
        say(f"device: {hardware}")
        if self.workspace and not self.embedded:
            reach.check_workspace(self.workspace, hardware)
        return hardware

    @property
    def is_this_machine(self) -> bool:
        """Whether Ray is, or would be, a private one."""
        return self.embedded or not (ray.is_initialized() or _address())

    @cached_property
    def own_cpus(self) -> int:
        """This machine's, or its container's."""
        return max(1, get_num_cpus(override_docker_cpu_warning=True))

    @cached_property
    def _launchable(self) -> list[Nodes]:
        """An idle cluster has no GPU node running."""
        return [] if self.embedded else launchable()

    def check_reaches(self, media: Place) -> None:
        hardware = self.hardware
        if isinstance(media, Path) and not self.embedded:
            reach.check_file(media, str(media), hardware)

    def spread[T, U](self, work: Callable[[T], U], items: Iterable[T], retries: int = MAX_RETRIES) -> Iterator[U]:
        """`map`, by tasks of one CPU."""
        most = TASKS_IN_FLIGHT * min(self.hardware.cpus, MOST_SPREAD_CPUS)
        call, shared, running = ray.remote(num_cpus=1, max_retries=retries)(_call), ray.put(work), deque[Any]()
        try:
            for item in items:
                running.append(call.remote(shared, item))
                if len(running) >= most:
                    yield ray.get(running.popleft())
            while running:
                yield ray.get(running.popleft())
        except ray.exceptions.RayError as error:
            raise failure("a task failed", error) from error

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
        unborn = Counter[Nodes]()
        for group in self._launchable:
            unborn[group._replace(most=1)] += group.most
        return [*nodes.idle_cpus().values(), *(node.cpus for node in (unborn - Counter(nodes.running())).elements())]

    def _connect(self) -> None:
        # Under `uv run`, Ray would build its workers a new environment, which can lack Ray itself.
        ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
        # A library's thread that outlives `ray.shutdown` would otherwise join, or start, another cluster.
        auto_init_hook.enable_auto_connect = False
        quiet = {"log_to_driver": False, "logging_level": logging.ERROR}
        self.connected, self.embedded = True, not (address := _address())
        if self.embedded:
            self._connection.enter_context(embedded_ray(**quiet))
            return
        self._connection.callback(ray.shutdown)
        try:
            ray.init(address, runtime_env=job_folder.runtime_env(), **quiet)
        except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
            raise UserError(f"cannot join RAY_ADDRESS={address}: {error}") from error
        self._connection.enter_context(nodes.telling_changes())
        job_folder.stay()


def _address() -> str | None:
    return None if (address := os.environ.get("RAY_ADDRESS")) == "local" else address


def _call[T, U](work: Callable[[T], U], item: T) -> U:
    return work(item)
