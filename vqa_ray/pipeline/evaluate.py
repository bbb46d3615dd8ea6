"""Scores a registered model, on its own data or on other data."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from vqa_ray.config import Job, Mask
from vqa_ray.datasets.gqa import question_files
from vqa_ray.devices import local_device
from vqa_ray.errors import UserError
from vqa_ray.evaluation.attributes import attribute_terms
from vqa_ray.evaluation.drops import drop, versions
from vqa_ray.evaluation.scores import evaluate
from vqa_ray.features.dataset import Dataset, among
from vqa_ray.pipeline.cluster import Cluster
from vqa_ray.pipeline.extract import extract
from vqa_ray.pipeline.models import open_model, reconfigured
from vqa_ray.pipeline.perturb import mask_questions
from vqa_ray.workspace import Workspace

OPEN_KEYS = ("data", "decode", "device", "precision")


def evaluate_model(
    reference: str,
    overrides: Sequence[str],
    workspace: Workspace,
    masks: Sequence[Mask] = (),
    attributes: Path | None = None,
) -> dict[str, Any]:
    version, trained = open_model(reference, workspace)
    bundle = reconfigured(trained, overrides, OPEN_KEYS)
    job = bundle.job
    bundle.model.to(local_device(job.device != "cpu"))
    if masks and not job.asks:
        raise UserError(f"--mask is for questions, and {version} is a {job.task} model")
    if attributes and "attributes" not in masks:
        raise UserError("--attributes goes with --mask attributes")
    terms = {mask: _attributes(job, attributes) if mask == "attributes" else None for mask in masks}

    other_data = job.data.annotations != trained.job.data.annotations
    dataset = Dataset.read(job, workspace, "test" if other_data else None, held_out=True)
    # The files that picked its best epoch can only ever be its validation split.
    picked = pc.is_in(dataset.examples["media_key"], pa.array(bundle.media_keys("val"), pa.string()))
    dataset = dataset.with_splits(pc.if_else(picked, "val", dataset.examples["split"]))
    dataset = dataset.without(among("media_key", bundle.media_keys("train")), "seen_in_training")
    dataset.check_losses(job.data.max_lost_share)
    copies = {mask: mask_questions(_last_split(dataset)["question"].to_pylist(), terms[mask]) for mask in terms}
    with Cluster(job.device) as cluster:
        dataset, extracted = extract(dataset, bundle.streams, workspace, cluster, job.precision)
        dataset.check_losses(job.data.max_lost_share)
        if not len(dataset.examples):
            raise UserError(f"the data has no validation or test examples that {version} did not train on")
        asked = {mask: versions(_last_split(dataset), copies[mask]) for mask in copies}
        for examples in (examples for tables in asked.values() for examples in tables.values()):
            extract(Dataset(examples), bundle.streams, workspace, cluster, job.precision, here=True)
    result = {"model": str(version), "data_fingerprint": dataset.fingerprint}
    result |= extracted | evaluate(bundle, dataset, workspace)
    return result | ({"masks": {mask: drop(bundle, asked[mask], workspace) for mask in asked}} if asked else {})


def _last_split(dataset: Dataset) -> pa.Table:
    return dataset.split("test") or dataset.split("val")


def _attributes(job: Job, given: Path | None) -> set[str]:
    annotations = job.data.annotations
    paths = annotations.values() if isinstance(annotations, dict) else [annotations]
    return attribute_terms(given, [file for path in paths if job.data.format == "gqa" for file in question_files(path)])
