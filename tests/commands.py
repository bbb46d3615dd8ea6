"""Runs the real command line, and a real Ray head, in processes of their own."""

import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

BIN = Path(sys.executable).parent


def command(workspace, *arguments):
    return [sys.executable, "-m", "vqa_ray", *map(str, arguments), "--workspace", str(workspace.root)]


def cli(workspace, *arguments, status=0, env=None):
    """The `--json` result, and what went to standard error."""
    done = subprocess.run(
        [*command(workspace, *arguments), "--json"], capture_output=True, text=True, timeout=900, env=env
    )
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout), done.stderr


@contextmanager
def background(arguments, **options):
    """A process in a group of its own, all of which is killed at the end."""
    with subprocess.Popen(arguments, start_new_session=True, text=True, **options) as process:
        try:
            yield process
        finally:
            kill(process)


def kill(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def descendants(process):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
    return []


def kill_all(process):
    """As when its machine is lost."""
    family = descendants(process)
    kill(process)
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.kill()


def interrupt(process):
    """Presses Ctrl-C. Gives the commands of the processes that are left a few seconds after this one has ended."""
    family = descendants(process)
    os.killpg(process.pid, signal.SIGINT)
    deadline = time.monotonic() + 120
    while process.poll() is None:
        assert time.monotonic() < deadline, "it did not end"
        family += descendants(process)
        time.sleep(0.2)
    left = []
    for member in psutil.wait_procs(set(family), 10)[1]:
        with suppress(psutil.NoSuchProcess):
            left += [" ".join(member.cmdline())] * (member.status() != psutil.STATUS_ZOMBIE)
            member.kill()
    return left


def wait_for(condition, process=None, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert not process or process.poll() is None, "the process ended first"
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def listeners(process):
    """The addresses on which the process and its descendants listen."""
    addresses = set()
    with suppress(psutil.NoSuchProcess):
        for member in [parent := psutil.Process(process.pid), *parent.children(recursive=True)]:
            with suppress(psutil.Error):
                addresses |= {
                    c.laddr.ip.removeprefix("::ffff:") for c in member.net_connections() if c.status == "LISTEN"
                }
    return addresses


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def ray_head(*options, env=None):
    """Gives the environment that joins it, and the address of its job server."""
    port, dashboard = free_port(), free_port()
    env = (env or os.environ) | {
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0",
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
    }
    start = [BIN / "ray", "start", "--head", "--block", f"--port={port}", f"--dashboard-port={dashboard}", *options]
    with background(start, env=env, stdout=subprocess.PIPE) as head:
        assert any("--block" in line for line in head.stdout), "the head did not start"
        yield env | {"RAY_ADDRESS": f"127.0.0.1:{port}"}, f"http://127.0.0.1:{dashboard}"
        head.terminate()
        head.wait(60)
