"""The Python API. Each function does what its command does, and raises the error that the command prints."""

import os
from dataclasses import dataclass
from typing import Any, TypedDict, cast

import numpy as np
from numpy.typing import NDArray

from vqa_ray.config import Job, Split
from vqa_ray.errors import UserError, nearest
from vqa_ray.features.inputs import Inputs
from vqa_ray.features.store import stores_of
from vqa_ray.pipeline.check import check_job
from vqa_ray.pipeline.extract import outstanding
from vqa_ray.pipeline.prepare import pin_job, read_dataset
from vqa_ray.recipes import Overrides, load_job, parse_overrides
from vqa_ray.workspace import Workspace

Location = str | os.PathLike[str]
Scores = dict[str, float]


class Failure(TypedDict):
    media: str
    reason: str


class Extraction(TypedDict):
    """What `extract --json` prints."""

    features: dict[str, int]
    examples: dict[str, int]
    failures: list[Failure]


class Result(Extraction):
    """What `run --json` prints. These are its main keys."""

    model: str
    champion: str | None
    metrics: dict[Split, Scores]
    intervals: dict[Split, dict[str, list[float]]]
    controls: dict[str, Scores]
    beats_controls: bool | None
    promotion: dict[str, Any]
    training: dict[str, Any]
    report: str
    run_id: str
    finished_earlier: bool


@dataclass(frozen=True)
class Features:
    """A row for each file, in the order of the annotations."""

    media: list[str]
    paths: list[str]
    splits: list[Split]
    tokens: NDArray[np.float16]
    """[files, tokens, width]"""
    failures: list[Failure]
    """The files that have no row."""


def check(job: Location, overrides: Overrides = (), *, workspace: Location | None = None) -> dict[str, Any]:
    """What `check --json` prints. It has an `error` if the data could be read, but not trained on."""
    return check_job(_job(job, overrides), Workspace.at(workspace))


def extract(job: Location, overrides: Overrides = (), *, workspace: Location | None = None) -> Extraction:
    """Encodes what the feature store lacks."""
    from vqa_ray.pipeline.extract_job import extract_job  # Only this and `run` need Ray.

    return cast(Extraction, extract_job(_job(job, overrides), Workspace.at(workspace)))


def run(job: Location, overrides: Overrides = (), *, workspace: Location | None = None, force: bool = False) -> Result:
    """Extracts what is missing, trains, evaluates and registers. A finished run gives its result again."""
    from vqa_ray.pipeline.run import run_job

    return cast(Result, run_job(_job(job, overrides), Workspace.at(workspace), force))


def read_features(
    job: Location, overrides: Overrides = (), *, workspace: Location | None = None, stream: str = "media"
) -> Features:
    """The stored features of a job's files. It encodes nothing."""
    loaded, where = _job(job, overrides), Workspace.at(workspace)
    stores = {name: own for name, own in stores_of(pin_job(loaded, where), where).items() if own.stream.picture}
    if not (store := stores.get(stream)):
        raise UserError(f"the job has no stream of files named {stream}; {nearest(stream, stores)}")
    dataset = read_dataset(loaded, where)
    inputs = Inputs.of(dataset.examples, stream, store.stream)
    missing, errors = outstanding(inputs.sources, store, where, loaded)
    if missing:
        raise UserError(f"{len(missing)} of the job's files are not encoded yet; call vqa_ray.extract first")
    dataset = dataset.without_inputs(inputs, errors)
    dataset.check_losses(loaded.data.max_lost_share)

    files = dataset.examples.group_by(["media", "path", "split", "media_key"], use_threads=False).aggregate([])
    media, paths, splits, keys = (column.to_pylist() for column in files.columns)
    found = dict(store.read(keys))
    failures = cast(list[Failure], dataset.listed_failures)
    return Features(media, paths, splits, np.stack([found[key] for key in keys]), failures)


def _job(job: Location, overrides: Overrides) -> Job:
    values = parse_overrides([overrides] if isinstance(overrides, str) else overrides)
    return load_job(os.fspath(job), {key: _text(value) for key, value in values.items()})


def _text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value
