"""A sweep. This part decides whether there is anything to do, and loads no torch."""

from typing import Any

from vqa_ray.pipeline.cluster import Cluster
from vqa_ray.pipeline.prepare import pin_job, read_dataset
from vqa_ray.pipeline.run import recounted
from vqa_ray.pipeline.run_folder import RunFolder, sources_of
from vqa_ray.storage.files import children
from vqa_ray.sweeps.space import Sweep
from vqa_ray.tracking.client import tracking_uri
from vqa_ray.tracking.registry import Registry, is_registered
from vqa_ray.workspace import Workspace


def run_sweep(sweep: Sweep, workspace: Workspace, force: bool = False) -> dict[str, Any]:
    """The sweep's result. A finished one gives it again without starting Ray, and an unfinished one resumes."""
    tracking_uri(workspace)  # Its lack is an error before any file is read.
    with Cluster(sweep.jobs[0].device, workspace) as cluster:
        return _run(sweep, workspace, cluster, force)


def _run(sweep: Sweep, workspace: Workspace, cluster: Cluster, force: bool) -> dict[str, Any]:
    job, dataset = sweep.jobs[0], read_dataset(sweep.jobs[0], workspace, cluster.spread)
    dataset.check_trainable(job)
    readers = {repr((job.streams, job.own_encoders, job.files)): job for job in sweep.jobs}.values()
    encodings = [pin_job(job, workspace) for job in readers]
    sources = [sources_of(job, dataset, own, workspace) for job, own in zip(readers, encodings, strict=True)]
    identity = [sweep.identity, *(own.identity for own in sources)]
    with RunFolder.of(f"{job.name}-sweep", identity, workspace).claimed() as folder:
        result = None if force else folder.result()
        is_whole = result and not result["states"]["failed"]
        if result and is_whole and (sweep.is_ablation or is_registered(workspace, result["winner"]["run_id"])):
            result |= recounted(result, dataset, encodings[0]) | {"trained": 0, "finished_earlier": True}
        else:
            from vqa_ray.pipeline.sweep_stages import run_sweep_stages

            if force:
                folder.clear()
            result = run_sweep_stages(sweep, dataset, encodings, workspace, cluster, folder)
            folder.finish(result)
            result |= {"finished_earlier": False}
    champion = Registry(workspace).champion(job.name)
    tables = list(map(str, children(folder.report, (".csv", ".md", ".tex"))))
    if winner := result["winner"]:
        winner |= {"job": str(folder.report / "best.yaml"), "report": str(folder.part(winner["trial"]).page)}
    return result | {"champion": str(champion) if champion else None, "report": str(folder.page), "tables": tables}
