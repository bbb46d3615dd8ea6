"""How much accuracy a model loses to masked questions. One that loses little was not reading those words."""

from collections.abc import Mapping
from random import Random
from typing import Any

import numpy as np
import pyarrow as pa

from vqa_ray.datasets.examples import with_column
from vqa_ray.evaluation.intervals import interval, resampled
from vqa_ray.evaluation.masks import mask_at_random
from vqa_ray.evaluation.scores import features_of, file_numbers
from vqa_ray.tasks.scoring import summarise
from vqa_ray.tasks.task import predict_texts
from vqa_ray.training.bundle import Bundle
from vqa_ray.workspace import Workspace


def versions(examples: pa.Table, copies: Mapping[str, str]) -> dict[str, pa.Table]:
    """Those `examples` whose masked `copies` differ: as they are, masked, and with as many random words masked."""
    changed = examples.filter([copies[question] != question for question in examples["question"].to_pylist()])
    questions, rng = changed["question"].to_pylist(), Random(0)
    return {
        "original": changed,
        "masked": with_column(changed, "question", [copies[question] for question in questions]),
        "random": with_column(changed, "question", [mask_at_random(q, copies[q], rng) for q in questions]),
    }


def drop(bundle: Bundle, asked: Mapping[str, pa.Table], workspace: Workspace) -> dict[str, Any]:
    """From the `versions` of some questions."""
    if not len(original := asked["original"]):
        return {"changed": 0}
    task, files = bundle.task.quick(), file_numbers(original)
    scorer, scores, draws = task.scorer(original), {}, {}
    for name, examples in asked.items():
        features = features_of(bundle, examples, workspace)
        statistics = scorer.statistics(predict_texts(task, bundle.model, examples, features))
        scores[name] = summarise(scorer, statistics)[task.headline]
        draws[name] = resampled(scorer, statistics, files)[task.headline]
    pairs = {"drop": ("original", "masked"), "random_drop": ("original", "random"), "excess_drop": ("random", "masked")}
    return (
        {"changed": len(original), "accuracy": scores["original"], "masked_accuracy": scores["masked"]}
        | {name: scores[higher] - scores[lower] for name, (higher, lower) in pairs.items()}
        | {"intervals": {name: interval(np.subtract(draws[a], draws[b])) for name, (a, b) in pairs.items()}}
    )
