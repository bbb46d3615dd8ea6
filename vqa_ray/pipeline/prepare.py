"""A job's data and encoders, and the command that only encodes them."""

import re
from pathlib import Path
from typing import Any

from vqa_ray.config import Job
from vqa_ray.errors import UserError, some
from vqa_ray.features.dataset import Dataset
from vqa_ray.features.stream import Streams, pin_streams
from vqa_ray.pipeline.cluster import Cluster
from vqa_ray.pipeline.extract import extract
from vqa_ray.tracking.registry import REFERENCE, Registry
from vqa_ray.workspace import Workspace


def extract_job(job: Job, workspace: Workspace) -> dict[str, Any]:
    """Encodes all that a run of `job` would."""
    with Cluster(job.device, workspace) as cluster:
        dataset, streams = read_dataset(job, workspace, cluster), pin_job(job, workspace)
        dataset, result = extract(dataset, streams, workspace, cluster, job)
        dataset.check_losses(job.data.max_lost_share, **result)
        if len(examples := dataset.split("train")):
            from vqa_ray.pipeline.fit import fit_task

            result["examples"] |= fit_task(job, examples, streams, workspace, cluster).added
    return result


def read_dataset(job: Job, workspace: Workspace, cluster: Cluster) -> Dataset:
    if missing := [str(file) for file in job.files if not file.is_file()]:
        raise UserError(f"the job names {some(missing)}, which is not a file")
    dataset = Dataset.read(job, workspace, spread=cluster.spread)
    return dataset.with_validation_in_training() if job.train.with_validation else dataset


def pin_job(job: Job, workspace: Workspace) -> Streams:
    def registered(name: str) -> Path | None:
        """`owner/model` is the hub's, and `name/3` is ours."""
        if Path(name).expanduser().exists() or not re.fullmatch(REFERENCE, name):
            return None
        registry = Registry(workspace)
        return registry.download(registry.resolve(name))

    return pin_streams(job, workspace, registered)
