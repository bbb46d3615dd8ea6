"""A VQA model's drops under masks."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from vqa_ray.config import Job, Mask
from vqa_ray.datasets.gqa import question_files
from vqa_ray.errors import UserError
from vqa_ray.evaluation.attributes import COMMON_ATTRIBUTES, attribute_terms
from vqa_ray.evaluation.drops import drop, versions
from vqa_ray.features.dataset import Dataset
from vqa_ray.pipeline.cluster import Cluster
from vqa_ray.pipeline.extract import extract
from vqa_ray.pipeline.perturb import mask_questions
from vqa_ray.storage import Place
from vqa_ray.training.bundle import Bundle
from vqa_ray.workspace import Workspace

REPORTED_QUESTIONS = 1000


def drops(
    bundle: Bundle, examples: pa.Table, copies: Mapping[Mask, Mapping[str, str]], workspace: Workspace, cluster: Cluster
) -> dict[Mask, Any]:
    """Given the masked `copies` of the questions of `examples`."""
    asked = {mask: versions(examples, copies[mask]) for mask in copies}
    for version in (version for tables in asked.values() for version in tables.values()):
        extract(Dataset(version), bundle.streams, workspace, cluster, bundle.job, here=True)
    return {mask: drop(bundle, asked[mask], workspace) for mask in asked}


def reported_drops(bundle: Bundle, examples: pa.Table, workspace: Workspace, cluster: Cluster) -> dict[Mask, Any]:
    """On a sample of `examples`, under each mask that needs nothing more from the user."""
    sample = examples.take(np.sort(np.random.default_rng(0).permutation(len(examples))[:REPORTED_QUESTIONS]))
    questions, terms = sample["question"].to_pylist(), COMMON_ATTRIBUTES
    with suppress(UserError, OSError):  # Only GQA names its own.
        terms = job_attributes(bundle.job, None)
    copies: dict[Mask, dict[str, str]] = {"attributes": mask_questions(questions, terms)}
    with suppress(UserError):  # spaCy is an extra.
        copies["relations"] = mask_questions(questions, None)
    return drops(bundle, sample, copies, workspace, cluster)


def job_attributes(job: Job, given: Place | None) -> set[str]:
    paths = [path for _, path in job.data.sources]
    return attribute_terms(given, [file for path in paths if job.data.format == "gqa" for file in question_files(path)])
