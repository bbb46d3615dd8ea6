"""Scores a bundle on held-out examples, beside two controls."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from vqa_ray.config import Split
from vqa_ray.datasets.examples import ASKED
from vqa_ray.evaluation.intervals import beats, interval, resampled
from vqa_ray.features.dataset import Dataset
from vqa_ray.features.inputs import Indices
from vqa_ray.features.store import stores_of
from vqa_ray.features.table import Features, map_features
from vqa_ray.progress import say, stage
from vqa_ray.tasks.scoring import by_example, score, summarise
from vqa_ray.tasks.task import Predicted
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
    predicted: Predicted
    files: int


def evaluate(bundle: Bundle, dataset: Dataset, workspace: Workspace) -> dict[Split, Scores]:
    """The scores of each held-out split that has examples."""
    splits = {name: examples for name in HELD_OUT if len(examples := dataset.split(name))}
    scored: dict[Split, Scores] = {}
    with stage("evaluate", sum(map(len, splits.values()))) as bar:
        for name, examples in splits.items():
            scored[name] = score_split(bundle, examples, features_of(bundle, examples, workspace))
            bar.show(sum(len(splits[done]) for done in scored))
    for caveat in caveats(scored):
        say(f"warning: {caveat}")
    return scored


def caveats(scored: dict[Split, Scores]) -> list[str]:
    """What would mislead a reader of these scores."""
    return [
        f"the {name} split is one file, so its intervals and its shuffled control say nothing"
        + (", and its CIDEr is 0 for any caption" if "cider" in scores.metrics else "")
        for name, scores in scored.items()
        if scores.files == 1
    ]


def as_result(scored: dict[Split, Scores]) -> dict[str, Any]:
    # A final fit may have nothing left to be scored on.
    first, last = ([*scored.values()][end] if scored else None for end in (0, -1))
    return {
        "metrics": {name: scores.metrics for name, scores in scored.items()},
        "intervals": {name: scores.intervals for name, scores in scored.items()},
        "controls": last.controls if last else {},
        "controls_by_split": {name: scores.controls for name, scores in scored.items()},
        "beats_controls": first and first.beats_controls,
    }


def headline_score(bundle: Bundle, examples: pa.Table, workspace: Workspace) -> float:
    predictions = bundle.task.scored(bundle.model, examples, features_of(bundle, examples, workspace))
    return score(bundle.task.quick().scorer(examples), predictions)[bundle.task.headline]


def score_split(bundle: Bundle, examples: pa.Table, features: Features) -> Scores:
    scorer, files = bundle.task.scorer(examples), file_numbers(examples)
    outputs = bundle.task.scored(bundle.model, examples, features)

    def with_media_of(rows: Indices) -> Sequence[Any]:
        if not bundle.job.asks:  # With no question, another file's prediction is known already.
            return [outputs[row] for row in rows]
        swapped = {name: table if name in ASKED else table.take(rows) for name, table in features.items()}
        return bundle.task.scored(bundle.model, examples, swapped)

    shuffled = [scorer.statistics(with_media_of(rows)) for rows in shuffles(files)]
    statistics = scorer.statistics(outputs)
    controls = {
        "prior": scorer.statistics(bundle.task.guess(examples)),
        "shuffled_media": sum(shuffled[1:], shuffled[0]) / len(shuffled),
    }
    ours, headline = resampled(scorer, statistics, files), bundle.task.headline
    return Scores(
        summarise(scorer, statistics),
        {name: interval(scores) for name, scores in ours.items()},
        {name: summarise(scorer, control) for name, control in controls.items()},
        all(beats(ours[headline], resampled(scorer, control, files)[headline]) for control in controls.values()),
        Predicted(examples, outputs, *(by_example(scorer, own, headline) for own in (statistics, controls["prior"]))),
        int(files.max()) + 1,
    )


def shuffles(files: Indices) -> Iterator[Indices]:
    """For each example, an example of another file. `files` numbers each example's file from 0."""
    _, first = np.unique(files, return_index=True)
    rng = np.random.default_rng(0)
    for _ in range(np.clip(SHUFFLED_PREDICTIONS // len(files), 1, 10)):
        circle = rng.permutation(len(first))
        neighbour = np.roll(circle, 1)[np.argsort(circle)]
        yield first[neighbour[files]]


def file_numbers(examples: pa.Table) -> Indices:
    """By content, so that neither the shuffles nor the resamples depend on how the store is laid out."""
    return np.unique(examples["media_key"].to_numpy(), return_inverse=True)[1]


def features_of(bundle: Bundle, examples: pa.Table, workspace: Workspace) -> Features:
    return map_features(examples, stores_of(bundle.streams, workspace))
