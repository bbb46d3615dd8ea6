"""Loads registered models, and moves the champion."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from vqa_ray.config import Job
from vqa_ray.errors import StorageError, UserError, is_passing
from vqa_ray.evaluation.contest import Verdict, contest
from vqa_ray.features.dataset import Dataset
from vqa_ray.features.stream import Streams
from vqa_ray.pipeline.cluster import Cluster
from vqa_ray.pipeline.extract import extract
from vqa_ray.progress import say
from vqa_ray.recipes import parse_job
from vqa_ray.storage.locks import lock
from vqa_ray.tracking.lookup import look_up
from vqa_ray.tracking.model import Model, load_bundle
from vqa_ray.tracking.registry import CHAMPION, Reference, Registry, Version, loading
from vqa_ray.training.bundle import Bundle
from vqa_ray.training.predictor import Predictor
from vqa_ray.workspace import Workspace

OPEN_KEYS = "decode", "device", "precision", "media_seconds"


def open_model(reference: str, workspace: Workspace) -> tuple[Version, Bundle]:
    """The version that `reference` means now, and its bundle on the CPU."""
    version, folder = look_up(reference, workspace)
    with loading(version):
        return version, Bundle.load(folder)


def reconfigured(bundle: Bundle, overrides: Sequence[str], *also_open: str) -> Bundle:
    """`bundle` with `overrides`, which may only change what lies under `OPEN_KEYS`, or is `also_open`."""
    # The job's device is where it was trained, which says nothing of this cluster.
    job, open_keys = parse_job(bundle.job.model_dump(mode="json"), ["device=auto", *overrides]), also_open + OPEN_KEYS
    for key in (override.partition("=")[0] for override in overrides):
        if key.partition(".")[0] not in open_keys:
            raise UserError(f"{key} was fixed in training; this command can change {', '.join(open_keys)}")
    return replace(bundle, job=job, task=replace(bundle.task, job=job))  # type: ignore[type-var]


def promote(reference: str, workspace: Workspace, pin: bool) -> dict[str, Any]:
    registry = Registry(workspace)
    Model.load(registry, version := registry.resolve(reference), gpu=False)
    return _promote(version, registry, workspace, pin)


def rollback(name: str, workspace: Workspace) -> dict[str, Any]:
    """Restores the last champion before today's that loads, and pins it, or the next run could undo this."""
    if Reference.of(name).alias != CHAMPION:
        raise UserError(f"rollback takes a model's name; to choose the version, use promote {name}")
    registry = Registry(workspace)
    champion = registry.resolve(name)
    for version in registry.former_champions(champion):
        try:
            Model.load(registry, version, gpu=False)
        except StorageError:
            raise
        except UserError as error:
            say(str(error))
        else:
            return _promote(version, registry, workspace, pin=True, back=True)
    raise UserError(f"no champion before {champion} is on record and loads; choose a version with promote")


def _promote(
    version: Version, registry: Registry, workspace: Workspace, pin: bool, back: bool = False
) -> dict[str, Any]:
    with _promotion_lock(version, workspace):
        previous = registry.champion(version.name)
        registry.promote(version, pin, back)
    return {"model": str(version), "previous": previous and str(previous), "pinned": pin}


def challenge(job: Job, version: Version, dataset: Dataset, workspace: Workspace, cluster: Cluster) -> dict[str, Any]:
    """Makes the new `version` champion if the rule allows, and says why or why not."""
    registry = Registry(workspace)
    with _promotion_lock(version, workspace):
        verdict = _judge(job, version, dataset, registry, workspace, cluster)
        if verdict.promoted:
            registry.promote(version, pin=registry.is_pinned(version))
    return verdict._asdict() | ({} if verdict.promoted else {"command": workspace.command("promote", str(version))})


def _judge(
    job: Job, version: Version, dataset: Dataset, registry: Registry, workspace: Workspace, cluster: Cluster
) -> Verdict:
    champion = registry.champion(version.name)
    if champion and champion.number == version.number:
        return Verdict(True, "it is the champion already")
    if not job.promote:
        return Verdict(False, "promote=false")
    if champion and registry.is_pinned(champion):
        return Verdict(False, f"the champion, {champion}, is pinned")

    def with_features(examples: Dataset, streams: Streams) -> Dataset:
        return extract(examples, streams, workspace, cluster, job)[0]

    gpu = job.device != "cpu"
    try:
        challenger = load_bundle(registry, version, gpu)
        Predictor(challenger).check()
        holder = load_bundle(registry, champion, gpu) if champion else None
    except UserError as error:
        if is_passing(error):
            raise
        return Verdict(False, str(error))
    if not holder:
        return Verdict(True, "there was no champion")
    return contest(challenger, holder, dataset, workspace, with_features)


def _promotion_lock(version: Version, workspace: Workspace) -> AbstractContextManager[None]:
    """Two jobs that end together must not both beat the old champion and skip each other."""
    return lock(workspace.runs / f"{version.name}.promotion.lock")
