"""Fits a job's task to its training split, with the help of the encoder's text tower if it has one."""

import numpy as np
import pyarrow as pa
import torch

from vqa_ray.config import Job, TextFeatures
from vqa_ray.errors import UserError, some
from vqa_ray.features.keys import content_key
from vqa_ray.features.store import FeatureStore
from vqa_ray.features.stream import Stream
from vqa_ray.pipeline.cluster import Cluster
from vqa_ray.pipeline.extract import encode_missing
from vqa_ray.tasks import task_class
from vqa_ray.tasks.task import Groundable, Task

SAMPLED_FILES = 2000


def fit_task(job: Job, examples: pa.Table, media: FeatureStore, cluster: Cluster) -> Task:
    task = task_class(job).fit(job, examples)
    if not (media.stream.weights.has_text_tower and isinstance(task, Groundable)):
        return task
    if not (phrases := {content_key(phrase.encode()): phrase for phrase in task.phrases(examples)}):
        return task

    store = FeatureStore(media.root, Stream(TextFeatures(encoder=job.features.encoder), media.stream.weights))
    _, errors = encode_missing("encode phrases", phrases, store, cluster, job.precision)
    if errors:
        raise UserError(f"cannot encode {some(f'{phrases[key]!r} ({error})' for key, error in errors.items())}")
    sample = dict(media.read(sorted(set(examples["media_key"].to_pylist()))[:SAMPLED_FILES]))
    clips = torch.from_numpy(np.stack([sample[key] for key in sorted(sample)]))
    return task.grounded(examples, {phrases[key]: tokens for key, tokens in store.read(phrases)}, clips)
