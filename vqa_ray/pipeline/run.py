"""The main job. This part decides whether there is anything to do, and loads no torch."""

import re
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from vqa_ray.config import OPERATIONAL, Job
from vqa_ray.errors import UserError
from vqa_ray.features.dataset import Dataset
from vqa_ray.features.stream import Streams
from vqa_ray.pipeline.cluster import Cluster
from vqa_ray.pipeline.extract import account
from vqa_ray.pipeline.prepare import pin_job, read_dataset
from vqa_ray.pipeline.run_folder import RunFolder, sources_of
from vqa_ray.pipeline.saved_inputs import Inputs
from vqa_ray.progress import say
from vqa_ray.recipes import parse_job
from vqa_ray.tracking.client import tracking_uri
from vqa_ray.tracking.registry import Registry, is_registered
from vqa_ray.tracking.runs import open_run, parameter_of
from vqa_ray.workspace import Workspace


def run_job(job: Job, workspace: Workspace, force: bool = False, cluster: Cluster | None = None) -> dict[str, Any]:
    """The job's result. A finished run gives it again without starting Ray, and an unfinished one resumes."""
    tracking_uri(workspace)  # Its lack is an error before any file is read.
    with nullcontext(cluster) if cluster else Cluster(job.device, workspace) as cluster:
        dataset = read_dataset(job, workspace, cluster.spread)
        dataset.check_trainable(job)
        return _run(Inputs(job, dataset, pin_job(job, workspace)), workspace, cluster, force)


def resume_run(name: str, arguments: Sequence[str], workspace: Workspace) -> dict[str, Any]:
    """Goes on with the run of that `name` or MLflow id, from the inputs that it saved."""
    if re.fullmatch(r"[0-9a-f]{32}", name):
        name = parameter_of(workspace, name, "run") or name
    folder = RunFolder.named(name, workspace)
    if result := folder.result():
        return _located(result | {"finished_earlier": True}, folder, workspace)
    job, dataset, streams = Inputs.load(folder.checkpoints)
    overrides = [given for given in arguments if given.partition("=")[0] in OPERATIONAL]
    if len(overrides) < len(arguments):
        say(f"{name} has its own job and data; of this command's, only {', '.join(OPERATIONAL)} count")
    job = parse_job(job.model_dump(mode="json"), overrides)
    if RunFolder.of(job.name, sources_of(job, dataset, streams, workspace).identity, workspace) != folder:
        raise UserError(f"the word vectors or the text encoder of {name} have changed since it began")
    with Cluster(job.device, workspace) as cluster:
        return _run(Inputs(job, dataset, streams), workspace, cluster)


def _run(inputs: Inputs, workspace: Workspace, cluster: Cluster, force: bool = False) -> dict[str, Any]:
    job, dataset, streams = inputs
    identity, facts = sources_of(job, dataset, streams, workspace)
    with RunFolder.of(job.name, identity, workspace).claimed() as folder:
        result = folder.result()
        if result and not force and is_registered(workspace, result["run_id"]):
            result |= recounted(result, dataset, streams) | {"finished_earlier": True}
        else:
            from vqa_ray.pipeline.stages import run_stages

            if result or force:
                folder.clear()
            inputs.save(folder.checkpoints)
            say(f"run: {folder.path.name}")
            with open_run(workspace, job, folder.attempt(), facts | {"run": folder.path.name}) as run:
                result = run_stages(job, dataset, streams, workspace, cluster, folder, run)
            folder.finish(result)
            result |= {"finished_earlier": False}
    return _located(result, folder, workspace)


def _located(result: dict[str, Any], folder: RunFolder, workspace: Workspace) -> dict[str, Any]:
    champion = Registry(workspace).champion(result["model"].partition("/")[0])
    return result | {"champion": champion and str(champion), "run": folder.path.name, "report": str(folder.page)}


def recounted(result: dict[str, Any], dataset: Dataset, streams: Streams) -> dict[str, Any]:
    """The counts of a stored `result`, for a command that has encoded nothing."""
    dataset = dataset.without_media({entry["media"]: entry["reason"] for entry in result["failures"]})
    counted = {key: value for key, value in account(dataset, streams, {}).items() if key in result}
    return counted | {"examples": result["examples"] | counted["examples"]}
