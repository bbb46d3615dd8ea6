"""`vqa-ray serve`: runs the application in the foreground."""

import os
import signal
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from ipaddress import ip_address
from typing import Any

from ray import serve

from vqa_ray.errors import UserError
from vqa_ray.pipeline.cluster import Cluster, root_cause, silence
from vqa_ray.serving.app import TOKEN_VARIABLE, Endpoints, choose_versions
from vqa_ray.workspace import Workspace

APPLICATION = "vqa-ray"


def serve_until_stopped(
    workspace: Workspace, models: Sequence[str], host: str, port: int, ready: Callable[[dict[str, Any]], None]
) -> None:
    token = os.environ.get(TOKEN_VARIABLE)
    _check_address(host, port, token)
    versions = choose_versions(workspace, models)
    with Cluster("auto") as cluster:
        hardware = cluster.hardware
        if serve.status().proxies:
            # Serve would keep the address that it has, whatever we asked for, and that may not be loopback.
            raise UserError(
                "Serve is already running on this cluster; add vqa-ray to its config, as in serve/config.yaml"
            )
        threads = hardware.cpus if cluster.embedded else 1
        deployment = Endpoints.options(ray_actor_options={"num_cpus": threads, "num_gpus": int(hardware.gpu)})  # type: ignore[attr-defined]
        silence("ray.serve")
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        quiet = {"log_level": "ERROR"}
        try:
            with suppress(KeyboardInterrupt):
                serve.start("HeadOnly", {"host": host, "port": port}, logging_config=quiet)
                serve.run(deployment.bind(workspace, versions, threads, token), name=APPLICATION)
                ready({"url": f"http://{host}:{port}", "models": {task: str(v) for task, v in versions.items()}})
                while True:
                    signal.pause()
        except RuntimeError as error:
            status = serve.status().applications.get(APPLICATION)
            replica = "".join(failed.message for failed in status.deployments.values()) if status else ""
            raise UserError(f"Serve did not start: {root_cause(replica or error)}") from error
        finally:
            if not cluster.embedded:  # An embedded Ray takes Serve down with it.
                serve.shutdown()


def _check_address(host: str, port: int, token: str | None) -> None:
    try:
        loopback = host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        raise UserError(f"--host {host} is not an IP address") from None
    if not loopback and not token:
        raise UserError(f"--host {host} lets other machines in; set a bearer token in {TOKEN_VARIABLE}")
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise UserError(f"cannot listen on {host}:{port}: {os.strerror(error.errno or 0)}") from error
