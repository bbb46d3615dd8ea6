"""Fits a job's task to its training split, and encodes what the task adds: phrases, and more examples."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import torch

from vqa_ray.config import Job, TextFeatures
from vqa_ray.errors import UserError, some
from vqa_ray.features.dataset import Dataset
from vqa_ray.features.keys import content_key
from vqa_ray.features.store import FeatureStore, stores_of
from vqa_ray.features.stream import Stream, Streams
from vqa_ray.pipeline.extract import encode_missing, extract
from vqa_ray.tasks import task_class
from vqa_ray.tasks.task import Augmentable, Groundable, Task
from vqa_ray.workspace import Workspace

if TYPE_CHECKING:  # So that the GPU tests can run where Ray is not installed.
    from vqa_ray.pipeline.cluster import Cluster

SAMPLED_FILES = 2000


class Fitted(NamedTuple):
    task: Task
    examples: pa.Table
    """All that it is to be trained on."""
    added: dict[str, int]
    """How many of those were made, by how."""


def fit_task(job: Job, examples: pa.Table, streams: Streams, workspace: Workspace, cluster: Cluster) -> Fitted:
    task, stores = task_class(job).fit(job, examples, workspace), stores_of(streams, workspace)
    if isinstance(task, Groundable) and streams["media"].weights.has_text_tower:
        task = _grounded(job, task, examples, stores["media"], workspace, cluster) or task
    added = task.augmented(examples, stores) if isinstance(task, Augmentable) else {}
    for how, more in added.items():
        added[how] = extract(Dataset(more), streams, workspace, cluster, job)[0].examples
    return Fitted(task, pa.concat_tables([examples, *added.values()]), {how: len(more) for how, more in added.items()})


def _grounded(
    job: Job, task: Groundable, examples: pa.Table, media: FeatureStore, workspace: Workspace, cluster: Cluster
) -> Task | None:
    if not (phrases := {content_key(phrase.encode()): phrase for phrase in task.phrases(examples)}):
        return None
    store = FeatureStore(media.root, Stream(TextFeatures(encoder=job.features.encoder), media.stream.weights))
    _, errors = encode_missing("phrases", phrases, store, workspace, cluster, job)
    if errors:
        raise UserError(f"cannot encode {some(f'{phrases[key]!r} ({error})' for key, error in errors.items())}")

    def clips() -> torch.Tensor:
        sample = dict(media.read(sorted(set(examples["media_key"].to_pylist()))[:SAMPLED_FILES]))
        return torch.from_numpy(np.stack([sample[key] for key in sorted(sample)]))

    return task.grounded(examples, {phrases[key]: tokens for key, tokens in store.read(phrases)}, clips)
