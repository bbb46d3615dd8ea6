"""Scores a bundle on held-out examples, beside two controls."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from vqa_ray.config import Split
from vqa_ray.evaluation.intervals import beats, interval, resampled
from vqa_ray.features.dataset import Dataset
from vqa_ray.features.store import stores_of
from vqa_ray.features.table import Features, Indices, map_features
from vqa_ray.progress import stage
from vqa_ray.tasks.scoring import score, summarise
from vqa_ray.tasks.task import predict
from vqa_ray.training.bundle import Bundle
from vqa_ray.workspace import Workspace

HELD_OUT: tuple[Split, ...] = ("val", "test")
# One shuffle of a small split is a noisy control, so it is repeated for up to this many predictions.
SHUFFLED_PREDICTIONS = 2000


class Scores(NamedTuple):
    metrics: dict[str, float]
    intervals: dict[str, list[float]]
    controls: dict[str, dict[str, float]]
    beats_controls: bool


def evaluate(bundle: Bundle, dataset: Dataset, workspace: Workspace) -> dict[str, Any]:
    """The scores of each held-out split that has examples, as `--json` gives them."""
    splits = {name: examples for name in HELD_OUT if len(examples := dataset.split(name))}
    scored: dict[Split, Scores] = {}
    with stage("evaluate", sum(map(len, splits.values()))) as bar:
        for name, examples in splits.items():
            scored[name] = score_split(bundle, examples, _features(bundle, examples, workspace))
            bar.show(sum(len(splits[done]) for done in scored))
    first, *_ = scored.values()
    *_, last = scored.values()
    return {
        "metrics": {name: scores.metrics for name, scores in scored.items()},
        "intervals": {name: scores.intervals for name, scores in scored.items()},
        "controls": last.controls,
        "controls_by_split": {name: scores.controls for name, scores in scored.items()},
        "beats_controls": first.beats_controls,
    }


def headline_score(bundle: Bundle, examples: pa.Table, workspace: Workspace) -> float:
    predictions = _texts(bundle, _features(bundle, examples, workspace))
    return score(bundle.task.scorer(examples), predictions)[bundle.task.headline]


def score_split(bundle: Bundle, examples: pa.Table, features: Features) -> Scores:
    scorer, media = bundle.task.scorer(examples), features["media"]
    # By content, so that neither the shuffles nor the resamples depend on how the store is laid out.
    _, files = np.unique(examples["media_key"].to_numpy(), return_inverse=True)
    texts = _texts(bundle, features)

    def with_media_of(rows: Indices) -> list[str]:
        if len(features) == 1:  # With no question, another file's prediction is known already.
            return [texts[row] for row in rows]
        return _texts(bundle, features | {"media": media.take(rows)})

    statistics = scorer.statistics(texts)
    controls = {
        "prior": scorer.statistics(bundle.task.guess(examples)),
        "shuffled_media": np.mean([scorer.statistics(with_media_of(rows)) for rows in shuffles(files)], 0),
    }
    ours, headline = resampled(scorer, statistics, files), bundle.task.headline
    return Scores(
        summarise(scorer, statistics),
        {name: interval(scores) for name, scores in ours.items()},
        {name: summarise(scorer, control) for name, control in controls.items()},
        all(beats(ours[headline], resampled(scorer, control, files)[headline]) for control in controls.values()),
    )


def shuffles(files: Indices) -> Iterator[Indices]:
    """For each example, an example of another file. `files` numbers each example's file from 0."""
    _, first = np.unique(files, return_index=True)
    rng = np.random.default_rng(0)
    for _ in range(np.clip(SHUFFLED_PREDICTIONS // len(files), 1, 10)):
        circle = rng.permutation(len(first))
        neighbour = np.roll(circle, 1)[np.argsort(circle)]
        yield first[neighbour[files]]


def _features(bundle: Bundle, examples: pa.Table, workspace: Workspace) -> Features:
    with TemporaryDirectory(prefix="vqa-ray-") as folder:
        return map_features(examples, stores_of(bundle.streams, workspace), Path(folder))


def _texts(bundle: Bundle, features: Features) -> list[str]:
    return [prediction[bundle.task.output] for prediction in predict(bundle.task, bundle.model, features)]
