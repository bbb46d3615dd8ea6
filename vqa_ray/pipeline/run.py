"""The main job, and its extraction alone. This part decides whether there is anything to do, and loads no torch."""

from contextlib import nullcontext
from typing import Any

from vqa_ray.config import Job
from vqa_ray.features.dataset import Dataset
from vqa_ray.features.store import stores_of
from vqa_ray.features.stream import pin_streams
from vqa_ray.pipeline.cluster import Cluster
from vqa_ray.pipeline.extract import account, extract
from vqa_ray.pipeline.run_folder import claim
from vqa_ray.tracking.registry import Registry, is_registered
from vqa_ray.workspace import Workspace


def extract_job(job: Job, workspace: Workspace) -> dict[str, Any]:
    """Encodes all that a run of `job` would."""
    dataset, streams = Dataset.read(job, workspace), pin_streams(job)
    with Cluster(job.device) as cluster:
        dataset, result = extract(dataset, streams, workspace, cluster, job.precision)
        dataset.check_losses(job.data.max_lost_share, **result)
        if streams["media"].weights.has_text_tower and len(examples := dataset.split("train")):
            from vqa_ray.pipeline.fit import fit_task

            fit_task(job, examples, stores_of(streams, workspace)["media"], cluster)
    return result


def run_job(job: Job, workspace: Workspace, force: bool = False, cluster: Cluster | None = None) -> dict[str, Any]:
    """The job's result. A finished run gives it again without starting Ray, and an unfinished one resumes."""
    dataset = Dataset.read(job, workspace)
    dataset.check_trainable(job.data.max_lost_share)
    streams = pin_streams(job)
    with claim(job, dataset, streams, workspace) as folder:
        result = folder.result()
        if result and not force and is_registered(workspace, result["run_id"]):
            dataset = dataset.without_media({entry["media"]: entry["reason"] for entry in result["failures"]})
            result |= account(dataset, {column: set() for column in streams}) | {"finished_earlier": True}
        else:
            from vqa_ray.pipeline.stages import run_stages

            if result or force:
                folder.clear()
            with nullcontext(cluster) if cluster else Cluster(job.device) as cluster:
                result = run_stages(job, dataset, streams, workspace, cluster, folder)
            folder.finish(result)
            result |= {"finished_earlier": False}
    champion = Registry(workspace).champion(job.name)
    return result | {"champion": str(champion) if champion else None}
