"""A private Ray on loopback, for a command that has no cluster."""

import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import DEFAULT, patch

import psutil
import ray
from ray._private import ray_constants
from ray._private.node import Node

ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Ray's switch for listening on loopback alone.
    "RAY_USAGE_STATS_ENABLED": "0",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
}
LONGEST_TMPDIR = 32
"""Ray's sockets lie some 70 bytes below it, and a socket's path can have 104."""


@contextmanager
def embedded_ray(**options: Any) -> Iterator[None]:
    os.environ.update(ENVIRONMENT)
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))  # Else Ray writes one into the home folder.
    if len(os.fsencode(os.environ.get("TMPDIR", ""))) > LONGEST_TMPDIR:
        os.environ.setdefault("RAY_TMPDIR", "/tmp")
    ray_constants.ENABLE_RAY_CLUSTER = False
    before = psutil.Process().children()
    try:
        # With no dashboard, all that the API server does is ask cloud metadata addresses for usage reports.
        # Nothing reads the logs or scales either, and each process that polls takes time from a busy core.
        with patch.multiple(Node, start_api_server=DEFAULT, start_log_monitor=DEFAULT, start_monitor=DEFAULT):
            ray.init("local", include_dashboard=False, **options)
        yield
    finally:
        ray.shutdown()
        # Interrupted as it starts, Ray knows none of its processes.
        for child in set(psutil.Process().children()).difference(before):
            with suppress(psutil.Error):
                if Path(child.exe()).is_relative_to(Path(ray.__file__).resolve().parent):
                    _kill_family(child)


def _kill_family(process: psutil.Process) -> None:
    with suppress(psutil.NoSuchProcess):
        process.suspend()  # So that it starts no more.
        for child in process.children():
            _kill_family(child)
        process.kill()
