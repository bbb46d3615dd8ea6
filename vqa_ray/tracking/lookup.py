"""Finds a model's files. Another process can spend MLflow's two seconds of loading while this one loads torch."""

import gc
import signal
from concurrent.futures import Future, ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from vqa_ray.tracking.registry import Registry, Version, loading
from vqa_ray.workspace import Workspace

_BEGUN: dict[tuple[str, Workspace], Future[tuple[Version, Path]]] = {}


def look_ahead(reference: str, workspace: Workspace) -> None:
    """Begins the next `look_up` of these."""
    pool = ProcessPoolExecutor(1, get_context("spawn"), _begin)
    _BEGUN[reference, workspace] = pool.submit(look_up, reference, workspace)
    pool.shutdown(wait=False)


def _begin() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent.
    gc.disable()


def look_up(reference: str, workspace: Workspace) -> tuple[Version, Path]:
    """The version that `reference` means now, and the folder of its bundle."""
    if begun := _BEGUN.pop((reference, workspace), None):
        return begun.result()
    registry = Registry(workspace)
    with loading(version := registry.resolve(reference)):
        return version, registry.download(version)
