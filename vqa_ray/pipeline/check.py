"""What a job would read and encode. It starts no Ray, and decodes nothing."""

from collections import Counter
from typing import Any, get_args

import pyarrow.compute as pc

from vqa_ray.config import Job, Split
from vqa_ray.datasets.columns import Wanted
from vqa_ray.datasets.rows import describe
from vqa_ray.errors import UserError, one_line
from vqa_ray.features.dataset import MISSING, Dataset
from vqa_ray.features.inputs import Inputs
from vqa_ray.features.store import stores_of
from vqa_ray.media.files import media_files
from vqa_ray.pipeline.extract import outstanding
from vqa_ray.pipeline.prepare import pin_job, read_dataset
from vqa_ray.storage.files import relative
from vqa_ray.workspace import Workspace

SHOWN_EXAMPLES, SHOWN_ANSWERS = 5, 10


def check_job(job: Job, workspace: Workspace) -> dict[str, Any]:
    """Its `error` is why a run would stop, if there is any data to show beside that."""
    dataset, error = read_dataset(job, workspace), None
    unused, features = _unused(job, dataset), dict[str, dict[str, int]]()
    try:
        for name, store in stores_of(pin_job(job, workspace), workspace).items():
            inputs = Inputs.of(dataset.examples, name, store.stream)
            missing, errors = outstanding(inputs.sources, store, workspace, job)
            features[name] = {"stored": len(inputs.sources) - len(missing) - len(errors), "to_encode": len(missing)}
            dataset = dataset.without_inputs(inputs, errors)
        dataset.check_trainable(job)
    except UserError as refusal:
        error = one_line(refusal)

    shown = dataset.examples.select(["media", "split", *["question"] * job.asks, "references"])
    result = {
        "columns": _columns(job),
        "first_examples": shown.slice(0, SHOWN_EXAMPLES).to_pylist(),
        "examples": dataset.counts,
        "files": {split: len(dataset.split(split)["media"].unique()) for split in get_args(Split)},
        "missing": [media for media, reason in dataset.failures.items() if reason.startswith(MISSING)],
        "failures": dataset.listed_failures,
        "duplicates": dataset.copies,
        "unused": unused,
        "features": features,
    }
    if job.asks:
        answers = Counter(pc.list_flatten(dataset.examples["references"]).to_pylist())
        result |= {"distinct_answers": len(answers), "commonest_answers": dict(answers.most_common(SHOWN_ANSWERS))}
    return result | ({"error": error} if error else {})


def _columns(job: Job) -> dict[str, dict[str, list[str]]]:
    paths = [path for _, path in job.data.sources if job.data.format == "table"]
    return {file: own for path in paths for file, own in describe(path, Wanted(job.data.columns, job.asks)).items()}


def _unused(job: Job, dataset: Dataset) -> list[str]:
    """The images and videos that no example has."""
    media, used = job.data.media, set(dataset.examples["path"].to_pylist())
    folders = dict.fromkeys(media.values() if isinstance(media, dict) else [media])
    return [relative(path, folder) for folder in folders for path in media_files(folder) if str(path) not in used]
