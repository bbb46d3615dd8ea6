"""The stages of a run: extract what is missing, train, evaluate, register."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

from safetensors.torch import load_file

from vqa_ray import __version__
from vqa_ray.config import Job
from vqa_ray.devices import local_device
from vqa_ray.evaluation.scores import evaluate
from vqa_ray.features.dataset import Dataset
from vqa_ray.features.store import stores_of
from vqa_ray.features.stream import Streams
from vqa_ray.features.table import map_features
from vqa_ray.pipeline.cluster import Cluster
from vqa_ray.pipeline.extract import extract
from vqa_ray.pipeline.fit import fit_task
from vqa_ray.pipeline.models import challenge
from vqa_ray.pipeline.run_folder import RunFolder
from vqa_ray.pipeline.train import train
from vqa_ray.tasks.task import Calibrable
from vqa_ray.tracking.runs import open_run
from vqa_ray.training.bundle import Bundle
from vqa_ray.training.state import BEST, read_progress
from vqa_ray.workspace import Workspace


def run_stages(
    job: Job, dataset: Dataset, streams: Streams, workspace: Workspace, cluster: Cluster, folder: RunFolder
) -> dict[str, Any]:
    facts = {"data.fingerprint": dataset.fingerprint}
    facts |= {f"weights.{column}": stream.weights.revision for column, stream in streams.items()}
    with open_run(workspace, job, folder.attempt(), facts) as run:
        cluster.hardware.check_workers(job.train.workers)
        dataset, extracted = extract(dataset, streams, workspace, cluster, job.precision)
        dataset.check_trainable(job)

        task, examples, added = fit_task(job, dataset.split("train"), streams, workspace, cluster)
        extracted["examples"] |= added
        stores, val = stores_of(streams, workspace), dataset.split("val")
        checkpoint = train(job, task, dataset, examples, stores, cluster, folder.checkpoints, run.log_curves)
        shapes, best_epoch, history = read_progress(checkpoint)
        model = task.build_model(shapes)
        model.load_state_dict(load_file(checkpoint / BEST))
        training: dict[str, float] = {"epochs": len(history), "best_epoch": best_epoch}
        if isinstance(task, Calibrable) and len(val):
            task = task.calibrated(model.to(local_device(job.device != "cpu")), val, map_features(val, stores))
            training["temperature"] = cast(Calibrable, task).temperature

        with TemporaryDirectory(prefix="vqa-ray-") as saved:
            Bundle(job, task, model, shapes, streams, dataset.media).save(Path(saved))
            scores = evaluate(Bundle.load(Path(saved), job.device != "cpu"), dataset, workspace)
            run.log_scores(scores)
            version = run.register(Path(saved), _tags(job, task.headline, scores))

        result = {
            "model": str(version),
            "run_id": run.id,
            "data_fingerprint": facts["data.fingerprint"],
            **extracted,
            "training": training,
            **scores,
            "promotion": challenge(job, version, dataset, workspace, cluster),
        }
        run.log_result(result)
    return result


def _tags(job: Job, headline: str, scores: dict[str, Any]) -> dict[str, str]:
    """What `models` and MLflow's list of versions show."""
    tags = {"vqa_ray.version": __version__, "task": job.task, "beats_controls": str(scores["beats_controls"])}
    return tags | {f"{split}.{headline}": str(metrics[headline]) for split, metrics in scores["metrics"].items()}
