"""Scores any tool's captions against a data set's references."""

import re
from collections import Counter, defaultdict
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa

from vqa_ray.config import Labels
from vqa_ray.datasets import read_examples
from vqa_ray.datasets.examples import MAX_TEXT_CHARACTERS
from vqa_ray.errors import UserError, some
from vqa_ray.evaluation.intervals import interval, resampled
from vqa_ray.evaluation.prediction_files import read_predictions
from vqa_ray.tasks.caption.metrics import CaptionScorer
from vqa_ray.tasks.scoring import summarise

LISTS = "predictions", "annotations", "results", "result"
NAMES = "image_id", "video_id", "media"


def score_results(path: Path, labels: Labels) -> dict[str, Any]:
    """The scores over the examples that have a prediction, and how many others their splits hold."""
    predictions = _captions(path)
    examples = read_examples(labels)
    if examples["question"].null_count < len(examples):
        raise UserError(f"data.format: score reads captions, and {labels.format} holds questions")
    captions = _by_example(predictions, examples, path)
    references, splits = examples["references"].to_pylist(), examples["split"].to_pylist()
    if not (rows := sorted(row for row in captions if references[row])):
        raise UserError(f"data.annotations has no references for any prediction of {path}")

    scorer = CaptionScorer([references[row] for row in rows])
    statistics = scorer.statistics([captions[row] for row in rows])
    scored = Counter(splits[row] for row in rows)
    in_splits = sum(split in scored and bool(given) for split, given in zip(splits, references, strict=True))
    counts = {split or "scored": count for split, count in scored.items()}
    return {
        "metrics": summarise(scorer, statistics),
        "intervals": {name: interval(s) for name, s in resampled(scorer, statistics, np.arange(len(rows))).items()},
        "examples": counts
        | {"without_predictions": in_splits - len(rows), "without_references": len(captions) - len(rows)},
    }


def _captions(path: Path) -> list[tuple[str, str]]:
    """The name and caption of each prediction."""
    rows = read_predictions(path)
    if isinstance(rows, dict):
        listed = next((rows[key] for key in LISTS if isinstance(rows.get(key), list)), None)
        rows = [{"media": name, "caption": value} for name, value in rows.items()] if listed is None else listed
    if not (rows and isinstance(rows, list)):
        raise UserError(f'{path} holds no predictions; expected [{{"image_id": 7010, "caption": "a man talks"}}, …]')
    captions = []
    for number, row in enumerate(rows, 1):
        row = row if isinstance(row, dict) else {}
        if row.get("error"):
            continue
        name, caption = next((row[key] for key in NAMES if key in row), None), row.get("caption")
        if isinstance(caption, list) and len(caption) == 1:
            (caption,) = caption
        if not (isinstance(name, str | int) and isinstance(caption, str)):
            wanted = f"one caption, and one of {', '.join(NAMES)}"
            raise UserError(f"{path}, prediction {number}: expected {wanted}; its keys are {some(map(repr, row))}")
        if len(caption) > MAX_TEXT_CHARACTERS:
            raise UserError(f"{path}, prediction {number}: past the limit of {MAX_TEXT_CHARACTERS} characters")
        captions.append((str(name), caption))
    return captions


def _by_example(predictions: list[tuple[str, str]], examples: pa.Table, path: Path) -> dict[int, str]:
    media = examples["media"].to_pylist()
    exact = {name: {row} for row, name in enumerate(media)}
    ids, files = defaultdict(set), defaultdict(set)
    for row, (name, alias) in enumerate(zip(media, examples["alias"].to_pylist(), strict=True)):
        for number in alias, re.sub(r"^video(?=\d+$)", "", name):
            ids[number].add(row)
        for short in PurePosixPath(name).name, PurePosixPath(name).stem:
            files[short].add(row)

    captions: dict[int, str] = {}
    unknown = []
    for name, caption in predictions:
        file = PurePosixPath(name)
        rows = exact.get(name) or ids[name] or files[file.name] or files[file.stem] or ids[file.stem]
        if not rows:
            unknown.append(name)
        elif len(rows) > 1:
            raise UserError(f"{path}: {name} could be {some(media[row] for row in sorted(rows))}")
        elif (row := min(rows)) in captions:
            raise UserError(f"{path} has more than one caption for {media[row]}")
        else:
            captions[row] = caption
    if unknown:
        raise UserError(f"{path} names media that data.annotations lacks: {some(unknown)}")
    return captions
