"""The main job, and its extraction alone. This part decides whether there is anything to do, and loads no torch."""

import re
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from vqa_ray.config import Job
from vqa_ray.errors import UserError, some
from vqa_ray.features.dataset import Dataset
from vqa_ray.features.stream import Streams, pin_streams
from vqa_ray.pipeline.cluster import Cluster
from vqa_ray.pipeline.extract import account, extract
from vqa_ray.pipeline.run_folder import claim, sources_of
from vqa_ray.tracking.registry import REFERENCE, Registry, is_registered
from vqa_ray.tracking.runs import open_run
from vqa_ray.workspace import Workspace


def extract_job(job: Job, workspace: Workspace) -> dict[str, Any]:
    """Encodes all that a run of `job` would."""
    dataset, streams = read_dataset(job, workspace), pin_job(job, workspace)
    with Cluster(job.device) as cluster:
        dataset, result = extract(dataset, streams, workspace, cluster, job.precision)
        dataset.check_losses(job.data.max_lost_share, **result)
        if len(examples := dataset.split("train")):
            from vqa_ray.pipeline.fit import fit_task

            result["examples"] |= fit_task(job, examples, streams, workspace, cluster).added
    return result


def run_job(job: Job, workspace: Workspace, force: bool = False, cluster: Cluster | None = None) -> dict[str, Any]:
    """The job's result. A finished run gives it again without starting Ray, and an unfinished one resumes."""
    dataset = read_dataset(job, workspace)
    dataset.check_trainable(job)
    streams = pin_job(job, workspace)
    identity, facts = sources_of(job, dataset, streams, workspace)
    with claim(job.name, identity, workspace) as folder:
        result = folder.result()
        if result and not force and is_registered(workspace, result["run_id"]):
            result |= recounted(result, dataset, streams) | {"finished_earlier": True}
        else:
            from vqa_ray.pipeline.stages import run_stages

            if result or force:
                folder.clear()
            with (
                nullcontext(cluster) if cluster else Cluster(job.device) as cluster,
                open_run(workspace, job, folder.attempt(), facts) as run,
            ):
                result = run_stages(job, dataset, streams, workspace, cluster, folder, run)
            folder.finish(result)
            result |= {"finished_earlier": False}
    champion = Registry(workspace).champion(job.name)
    return result | {"champion": str(champion) if champion else None, "report": str(folder.page)}


def recounted(result: dict[str, Any], dataset: Dataset, streams: Streams) -> dict[str, Any]:
    """The counts of a stored `result`, for a command that has encoded nothing."""
    dataset = dataset.without_media({entry["media"]: entry["reason"] for entry in result["failures"]})
    counted = {key: value for key, value in account(dataset, streams, {}).items() if key in result}
    return counted | {"examples": result["examples"] | counted["examples"]}


def read_dataset(job: Job, workspace: Workspace) -> Dataset:
    if missing := [str(file) for file in job.files if not file.is_file()]:
        raise UserError(f"the job names {some(missing)}, which is not a file")
    dataset = Dataset.read(job, workspace)
    return dataset.with_validation_in_training() if job.train.with_validation else dataset


def pin_job(job: Job, workspace: Workspace) -> Streams:
    def registered(name: str) -> Path | None:
        """`owner/model` is the hub's, and `name/3` is ours."""
        if Path(name).expanduser().exists() or not re.fullmatch(REFERENCE, name):
            return None
        registry = Registry(workspace)
        return registry.download(registry.resolve(name))

    return pin_streams(job, workspace, registered)
