"""Scores any tool's captions or answers against a data set's references."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from vqa_ray.config import Labels
from vqa_ray.datasets import read_examples
from vqa_ray.datasets.examples import MAX_TEXT_CHARACTERS
from vqa_ray.errors import UserError, some
from vqa_ray.evaluation.intervals import interval, resampled
from vqa_ray.evaluation.prediction_files import read_predictions
from vqa_ray.evaluation.submissions import COCO, GQA, VQA
from vqa_ray.features.inputs import distinct
from vqa_ray.tasks.caption.metrics import CaptionScorer
from vqa_ray.tasks.scoring import Scorer, summarise
from vqa_ray.tasks.vqa.metrics import AnswerScorer

LISTS = "predictions", "annotations", "results", "result"
CAPTION_KEYS = (COCO.name, "video_id", "media"), (COCO.text,)
ANSWER_KEYS = (VQA.name, GQA.name), (VQA.text, GQA.text)

Finder = Callable[[str], Collection[int]]
"""The examples that a name could mean."""


def score_results(path: Path, labels: Labels) -> dict[str, Any]:
    """The scores over the examples that have a prediction, and how many others their splits hold."""
    content, examples = read_predictions(path), read_examples(labels)
    asks = not examples["question"].null_count
    predictions = _predictions(content, path, *(ANSWER_KEYS if asks else CAPTION_KEYS))
    texts = _by_example(predictions, examples, path, asks)
    labelled = pc.list_value_length(examples["references"]).to_numpy() > 0
    if not (rows := sorted(row for row in texts if labelled[row])):
        raise UserError(f"data.annotations has no references for any prediction of {path}")

    scored = examples.take(rows)
    scorer: Scorer = AnswerScorer(scored, labels.format) if asks else CaptionScorer(scored["references"].to_pylist())
    statistics = scorer.statistics([texts[row] for row in rows])
    _, files = distinct(scored["media"])
    splits = Counter(scored["split"].to_pylist())
    in_splits = sum(split in splits for split in examples["split"].filter(labelled).to_pylist())
    return {
        "metrics": summarise(scorer, statistics),
        "intervals": {name: interval(scores) for name, scores in resampled(scorer, statistics, files).items()},
        "examples": {split or "scored": count for split, count in splits.items()}
        | {"without_predictions": in_splits - len(rows), "without_references": len(texts) - len(rows)},
    }


def _predictions(rows: Any, path: Path, names: tuple[str, ...], texts: tuple[str, ...]) -> list[tuple[str, str]]:
    """The name and text of each prediction, from under the first of `names` and of `texts` that it has."""
    if isinstance(rows, dict):
        listed = next((rows[key] for key in LISTS if isinstance(rows.get(key), list)), None)
        rows = [{names[0]: name, texts[0]: value} for name, value in rows.items()] if listed is None else listed
    if not (rows and isinstance(rows, list)):
        raise UserError(f'{path} holds no predictions; expected [{{"{names[0]}": 7010, "{texts[0]}": "…"}}, …]')
    predictions = []
    for number, row in enumerate(rows, 1):
        row = row if isinstance(row, dict) else {}
        if row.get("error"):
            continue
        name, text = (next((row[key] for key in keys if key in row), None) for keys in (names, texts))
        if isinstance(text, list) and len(text) == 1:
            (text,) = text
        if type(name) not in (str, int) or type(text) not in (str, int, float):
            wanted = f"one {' or '.join(texts)}, and one of {', '.join(names)}"
            raise UserError(f"{path}, prediction {number}: expected {wanted}; its keys are {some(map(repr, row))}")
        if len(text := str(text)) > MAX_TEXT_CHARACTERS:
            raise UserError(f"{path}, prediction {number}: past the limit of {MAX_TEXT_CHARACTERS} characters")
        predictions.append((str(name), text))
    return predictions


def _by_example(predictions: list[tuple[str, str]], examples: pa.Table, path: Path, asks: bool) -> dict[int, str]:
    find, media = (_questions if asks else _media)(examples), examples["media"]
    texts: dict[int, str] = {}
    unknown = []
    for name, text in predictions:
        if not (rows := find(name)):
            unknown.append(name)
        elif len(rows) > 1:
            raise UserError(f"{path}: {name} could be {some(media.take(sorted(rows)).to_pylist())}")
        elif (row := min(rows)) in texts:
            repeated = f"answer for question {name}" if asks else f"caption for {media[row].as_py()}"
            raise UserError(f"{path} has more than one {repeated}")
        else:
            texts[row] = text
    if unknown:
        raise UserError(f"{path} names {'questions' if asks else 'media'} that data.annotations lacks: {some(unknown)}")
    return texts


def _questions(examples: pa.Table) -> Finder:
    rows: dict[str, tuple[int, ...]] = {}
    for row, number in enumerate(examples["id"].to_pylist()):
        rows[number] = (*rows.get(number, ()), row)
    return lambda name: rows.get(name, ())


def _media(examples: pa.Table) -> Finder:
    media = examples["media"].to_pylist()
    exact = {name: {row} for row, name in enumerate(media)}
    ids, files = defaultdict(set), defaultdict(set)
    for row, (name, alias) in enumerate(zip(media, examples["alias"].to_pylist(), strict=True)):
        for number in alias, re.sub(r"^video(?=\d+$)", "", name):
            ids[number].add(row)
        for short in PurePosixPath(name).name, PurePosixPath(name).stem:
            files[short].add(row)

    def find(name: str) -> set[int]:
        file = PurePosixPath(name)
        return exact.get(name) or ids[name] or files[file.name] or files[file.stem] or ids[file.stem]

    return find
