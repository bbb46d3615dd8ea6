"""A job's data and encoders, found without Ray."""

import re
from pathlib import Path

from vqa_ray.config import Job
from vqa_ray.errors import UserError, some
from vqa_ray.features.dataset import Dataset
from vqa_ray.features.keys import Spread
from vqa_ray.features.stream import Streams, pin_streams
from vqa_ray.tracking.registry import REFERENCE, Registry
from vqa_ray.workspace import Workspace


def read_dataset(job: Job, workspace: Workspace, spread: Spread | None = None) -> Dataset:
    if missing := [str(file) for file in job.files if not file.is_file()]:
        raise UserError(f"the job names {some(missing)}, which is not a file")
    dataset = Dataset.read(job, workspace, spread=spread)
    return dataset.with_validation_in_training() if job.train.with_validation else dataset


def pin_job(job: Job, workspace: Workspace) -> Streams:
    def registered(name: str) -> Path | None:
        """`owner/model` is the hub's, and `name/3` is ours."""
        if Path(name).expanduser().exists() or not re.fullmatch(REFERENCE, name):
            return None
        registry = Registry(workspace)
        return registry.download(registry.resolve(name))

    return pin_streams(job, workspace, registered)
