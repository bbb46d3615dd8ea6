"""Predictions for a data set's own examples, as its benchmark takes them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from vqa_ray.config import Split
from vqa_ray.devices import local_device
from vqa_ray.evaluation.prediction_files import earlier_rows, write_predictions
from vqa_ray.evaluation.scores import features_of
from vqa_ray.evaluation.submissions import submission_for
from vqa_ray.features.dataset import Dataset, among
from vqa_ray.pipeline.cluster import Cluster
from vqa_ray.pipeline.extract import extract
from vqa_ray.pipeline.models import open_model, reconfigured
from vqa_ray.progress import stage
from vqa_ray.storage import Place
from vqa_ray.tasks.task import predict_texts
from vqa_ray.workspace import Workspace


def predict_split(
    reference: str, split: Split, workspace: Workspace, out: Place, overrides: Sequence[str] = ()
) -> dict[str, Any]:
    """Writes one prediction for each example. One whose file is bad gets the guess that needs no media."""
    earlier_rows(out)
    version, trained = open_model(reference, workspace)
    bundle = reconfigured(trained, overrides, "data")
    job, task = bundle.job, bundle.task

    other_data = job.data.annotations != trained.job.data.annotations
    with Cluster(job.device, workspace) as cluster:
        listed = Dataset.read_split(job, workspace, split, split if other_data else None, cluster.spread)
        listed = replace(listed, examples=task.completed(listed.examples))
        dataset = listed.without_media(listed.failures)
        dataset.check_losses(job.data.max_lost_share)
        dataset, result = extract(dataset, bundle.streams, workspace, cluster, job, here=True)
    dataset.check_losses(job.data.max_lost_share)

    model, unseen = (
        bundle.model.to(local_device(job.device != "cpu")),
        listed.examples.filter(among("media", dataset.failures)),
    )
    with stage("predict", len(dataset.examples)) as bar:
        texts = predict_texts(task, model, dataset.examples, features_of(bundle, dataset.examples, workspace))
        bar.show(len(texts))
    examples = pa.concat_tables([dataset.examples, unseen]).select(["id", "alias", "media", "question"]).to_pylist()
    layout = submission_for(job)
    rows = [layout.row(*pair) for pair in zip(examples, texts + task.guess(unseen), strict=True)]
    earlier = write_predictions(rows, out)
    written = {"predicted": len(texts), "guessed": len(unseen)}
    return {"model": str(version), **result, "rows": written, "out": str(out), "earlier_out": earlier and str(earlier)}
