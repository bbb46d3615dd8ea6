"""Scores a registered model, on its own data or on other data."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from vqa_ray.config import Mask
from vqa_ray.devices import local_device
from vqa_ray.errors import UserError
from vqa_ray.evaluation.scores import as_result, evaluate
from vqa_ray.features.dataset import Dataset, among
from vqa_ray.pipeline.cluster import Cluster
from vqa_ray.pipeline.extract import extract
from vqa_ray.pipeline.masking import drops, job_attributes
from vqa_ray.pipeline.models import open_model, reconfigured
from vqa_ray.pipeline.perturb import mask_questions
from vqa_ray.storage import Place
from vqa_ray.workspace import Workspace


def evaluate_model(
    reference: str,
    overrides: Sequence[str],
    workspace: Workspace,
    masks: Sequence[Mask] = (),
    attributes: Place | None = None,
) -> dict[str, Any]:
    version, trained = open_model(reference, workspace)
    bundle = reconfigured(trained, overrides, "data")
    job = bundle.job
    bundle.model.to(local_device(job.device != "cpu"))
    if masks and not job.asks:
        raise UserError(f"--mask is for questions, and {version} is a {job.task} model")
    if attributes and "attributes" not in masks:
        raise UserError("--attributes goes with --mask attributes")
    terms = {mask: job_attributes(job, attributes) if mask == "attributes" else None for mask in masks}

    other_data = job.data.annotations != trained.job.data.annotations
    with Cluster(job.device, workspace) as cluster:
        dataset = Dataset.read(job, workspace, "test" if other_data else None, held_out=True, spread=cluster.spread)
        # The files that picked its best epoch can only ever be its validation split.
        picked = pc.is_in(dataset.examples["media_key"], pa.array(bundle.media_keys("val"), pa.string()))
        dataset = dataset.with_splits(pc.if_else(picked, "val", dataset.examples["split"]))
        dataset = dataset.without(among("media_key", bundle.media_keys("train")), "seen_in_training")
        dataset.check_losses(job.data.max_lost_share)
        copies = {mask: mask_questions(dataset.last_held_out["question"].to_pylist(), terms[mask]) for mask in terms}
        dataset, extracted = extract(dataset, bundle.streams, workspace, cluster, job)
        dataset.check_losses(job.data.max_lost_share)
        if not len(dataset.examples):
            raise UserError(f"the data has no validation or test examples that {version} did not train on")
        masked = {"masks": drops(bundle, dataset.last_held_out, copies, workspace, cluster)} if masks else {}
    result = {"model": str(version), "data_fingerprint": dataset.fingerprint}
    return result | extracted | as_result(evaluate(bundle, dataset, workspace)) | masked
