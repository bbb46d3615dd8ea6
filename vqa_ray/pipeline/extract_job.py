"""The command that only encodes."""

from typing import Any

from vqa_ray.config import Job
from vqa_ray.pipeline.cluster import Cluster
from vqa_ray.pipeline.extract import extract
from vqa_ray.pipeline.prepare import pin_job, read_dataset
from vqa_ray.workspace import Workspace


def extract_job(job: Job, workspace: Workspace) -> dict[str, Any]:
    """Encodes all that a run of `job` would."""
    with Cluster(job.device, workspace) as cluster:
        dataset, streams = read_dataset(job, workspace, cluster.spread), pin_job(job, workspace)
        dataset, result = extract(dataset, streams, workspace, cluster, job)
        dataset.check_losses(job.data.max_lost_share, **result)
        if len(examples := dataset.split("train")):
            from vqa_ray.pipeline.fit import fit_task

            result["examples"] |= fit_task(job, examples, streams, workspace, cluster).added
    return result
