"""The main job: extract what is missing, train, evaluate, register."""

from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from safetensors.torch import load_file

from vqa_ray import __version__
from vqa_ray.config import Job
from vqa_ray.errors import UserError
from vqa_ray.evaluation.scores import evaluate
from vqa_ray.features.dataset import Dataset
from vqa_ray.features.store import stores_of
from vqa_ray.features.stream import Streams, pin_streams
from vqa_ray.pipeline.cluster import Cluster
from vqa_ray.pipeline.extract import account, extract
from vqa_ray.pipeline.models import challenge
from vqa_ray.pipeline.run_folder import RunFolder, claim
from vqa_ray.tasks import task_class
from vqa_ray.tracking.registry import Registry, is_registered
from vqa_ray.tracking.runs import Run, open_run
from vqa_ray.training.bundle import Bundle
from vqa_ray.training.state import BEST, read_progress
from vqa_ray.workspace import Workspace


def run_job(job: Job, workspace: Workspace, force: bool = False, cluster: Cluster | None = None) -> dict[str, Any]:
    """The job's result. A finished run gives it again without starting Ray, and an unfinished one resumes."""
    dataset = Dataset.read(job, workspace)
    _check(job, dataset)
    streams = pin_streams(job)
    with (
        claim(job, dataset, streams, workspace) as folder,
        nullcontext(cluster) if cluster else Cluster(job.device) as cluster,
    ):
        result = folder.result()
        if result and not force and is_registered(workspace, result["run_id"]):
            dataset = dataset.without_media({entry["media"]: entry["reason"] for entry in result["failures"]})
            result |= account(dataset, {column: set() for column in streams})
            return result | {"champion": _champion(job, workspace), "finished_earlier": True}
        if result or force:
            folder.clear()

        facts = {"data.fingerprint": dataset.fingerprint}
        facts |= {f"weights.{column}": stream.weights.revision for column, stream in streams.items()}
        with open_run(workspace, job, folder.attempt(), facts) as run:
            cluster.hardware.check_workers(job.train.workers)
            dataset, extracted = extract(dataset, streams, workspace, cluster, job.precision)
            _check(job, dataset)
            bundle, training = _train(job, dataset, streams, workspace, cluster, folder, run)
            with TemporaryDirectory(prefix="vqa-ray-") as saved:
                bundle.save(Path(saved))
                scores = evaluate(Bundle.load(Path(saved), job.device != "cpu"), dataset, workspace)
                run.log_scores(scores)
                version = run.register(Path(saved), _tags(bundle, scores))
            result = {"model": str(version), "run_id": run.id, "data_fingerprint": facts["data.fingerprint"]}
            result |= extracted | {"training": training} | scores
            result |= {"promotion": challenge(job, version, dataset, workspace, cluster)}
            run.log_result(result)
        folder.finish(result)
    return result | {"champion": _champion(job, workspace), "finished_earlier": False}


def _champion(job: Job, workspace: Workspace) -> str | None:
    champion = Registry(workspace).champion(job.name)
    return str(champion) if champion else None


def _check(job: Job, dataset: Dataset) -> None:
    dataset.check_losses(job.data.max_lost_share)
    if not len(dataset.split("train")):
        raise UserError("data.annotations has no training examples")
    if not len(dataset.split("val")):
        raise UserError("no file falls in the validation split; add data, or raise data.val_share")


def _train(
    job: Job,
    dataset: Dataset,
    streams: Streams,
    workspace: Workspace,
    cluster: Cluster,
    folder: RunFolder,
    run: Run,
) -> tuple[Bundle, dict[str, int]]:
    from vqa_ray.pipeline.train import train  # Ray Train takes seconds to import.

    examples, stores = dataset.split("train"), stores_of(streams, workspace)
    task = task_class(job).fit(job, examples)
    checkpoint = train(job, task, dataset, stores, cluster, folder.checkpoints, run.log_metrics)
    progress = read_progress(checkpoint)
    model = task.build_model(progress.shapes)
    model.load_state_dict(load_file(checkpoint / BEST))
    training = {"epochs": len(progress.history), "best_epoch": progress.best_epoch}
    return Bundle(job, task, model, progress.shapes, streams, dataset.media), training


def _tags(bundle: Bundle, scores: dict[str, Any]) -> dict[str, str]:
    """What `models` and MLflow's list of versions show."""
    headline = bundle.task.headline
    tags = {
        "vqa_ray.version": __version__,
        "task": bundle.job.task,
        "beats_controls": str(scores["beats_controls"]),
    }
    return tags | {f"{split}.{headline}": str(metrics[headline]) for split, metrics in scores["metrics"].items()}
