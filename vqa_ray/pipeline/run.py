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
from vqa_ray.pipeline.run_folder import claim
from vqa_ray.tracking.registry import REFERENCE, Registry, is_registered
from vqa_ray.workspace import Workspace


def extract_job(job: Job, workspace: Workspace) -> dict[str, Any]:
    """Encodes all that a run of `job` would."""
    dataset, streams = _read(job, workspace), _pin(job, workspace)
    with Cluster(job.device) as cluster:
        dataset, result = extract(dataset, streams, workspace, cluster, job.precision)
        dataset.check_losses(job.data.max_lost_share, **result)
        if len(examples := dataset.split("train")):
            from vqa_ray.pipeline.fit import fit_task

            result["examples"] |= fit_task(job, examples, streams, workspace, cluster).added
    return result


def run_job(job: Job, workspace: Workspace, force: bool = False, cluster: Cluster | None = None) -> dict[str, Any]:
    """The job's result. A finished run gives it again without starting Ray, and an unfinished one resumes."""
    dataset = _read(job, workspace)
    dataset.check_trainable(job)
    streams = _pin(job, workspace)
    with claim(job, dataset, streams, workspace) as folder:
        result = folder.result()
        if result and not force and is_registered(workspace, result["run_id"]):
            dataset = dataset.without_media({entry["media"]: entry["reason"] for entry in result["failures"]})
            counted = account(dataset, streams, {})
            result |= counted | {"examples": result["examples"] | counted["examples"], "finished_earlier": True}
        else:
            from vqa_ray.pipeline.stages import run_stages

            if result or force:
                folder.clear()
            with nullcontext(cluster) if cluster else Cluster(job.device) as cluster:
                result = run_stages(job, dataset, streams, workspace, cluster, folder)
            folder.finish(result)
            result |= {"finished_earlier": False}
    champion = Registry(workspace).champion(job.name)
    return result | {"champion": str(champion) if champion else None, "report": str(folder.report / "report.html")}


def _read(job: Job, workspace: Workspace) -> Dataset:
    if missing := [str(file) for file in job.files if not file.is_file()]:
        raise UserError(f"the job names {some(missing)}, which is not a file")
    dataset = Dataset.read(job, workspace)
    return dataset.with_validation_in_training() if job.train.with_validation else dataset


def _pin(job: Job, workspace: Workspace) -> Streams:
    def registered(name: str) -> Path | None:
        """`owner/model` is the hub's, and `name/3` is ours."""
        if Path(name).expanduser().exists() or not re.fullmatch(REFERENCE, name):
            return None
        registry = Registry(workspace)
        return registry.download(registry.resolve(name))

    return pin_streams(job, workspace, registered)
