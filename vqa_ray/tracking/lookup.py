"""Finds a model's files. Another process can spend MLflow's two seconds of loading while this one loads torch."""

import gc
import signal
from contextlib import suppress
from multiprocessing import get_context
from multiprocessing.connection import Connection
from pathlib import Path

from vqa_ray.tracking.registry import Registry, Version, loading
from vqa_ray.workspace import Workspace

_BEGUN: dict[tuple[str, Workspace], Connection] = {}


def look_ahead(reference: str, workspace: Workspace) -> None:
    """Begins the next `look_up` of these."""
    context = get_context("spawn")
    _BEGUN[reference, workspace], theirs = context.Pipe(duplex=False)
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)  # The child inherits it; this process's exit ends that one.
    with theirs:
        context.Process(target=_answer, args=(reference, workspace, theirs), daemon=True).start()
    signal.signal(signal.SIGINT, handler)


def look_up(reference: str, workspace: Workspace) -> tuple[Version, Path]:
    """The version that `reference` means now, and the folder of its bundle."""
    if pipe := _BEGUN.pop((reference, workspace), None):
        with pipe, suppress(EOFError):
            return pipe.recv()
    registry = Registry(workspace)
    with loading(version := registry.resolve(reference)):
        return version, registry.download(version)


def _answer(reference: str, workspace: Workspace, pipe: Connection) -> None:
    gc.disable()
    with pipe, suppress(Exception):  # With no answer, the parent looks for itself and meets the error there.
        pipe.send(look_up(reference, workspace))
