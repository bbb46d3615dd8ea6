"""Scores any tool's captions, answers or tags against a data set's references."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import PurePosixPath
from pkgutil import resolve_name
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from vqa_ray.config import Job, Labels
from vqa_ray.datasets import read_examples
from vqa_ray.datasets.examples import MAX_TEXT_CHARACTERS
from vqa_ray.errors import UserError, some
from vqa_ray.evaluation.intervals import interval, resampled
from vqa_ray.evaluation.prediction_files import read_predictions
from vqa_ray.evaluation.submissions import CAPTIONED, COCO_NAME, GQA, VQA
from vqa_ray.features.inputs import distinct
from vqa_ray.storage import Place
from vqa_ray.tasks import TASKS, default_job
from vqa_ray.tasks.scoring import Scorer, summarise

LISTS = "predictions", "annotations", "results", "result"
MEDIA_KEYS = COCO_NAME, "video_id", "media"
QUESTION_KEYS = VQA.name, GQA.name
OUTPUTS = {layout.text for layout in CAPTIONED.values()}

Finder = Callable[[str], Collection[int]]
"""The examples that a name could mean."""


def score_results(path: Place, labels: Labels) -> dict[str, Any]:
    """The scores over the examples that have a prediction, and how many others their splits hold."""
    content = read_predictions(path)
    examples = read_examples(labels, asks=False if _describes(content) else None)
    asks = not examples["question"].null_count
    job, predictions = _predictions(content, path, asks)
    texts = _by_example(predictions, examples, path, job)
    labelled = pc.list_value_length(examples["references"]).to_numpy() > 0
    if not (rows := sorted(row for row in texts if labelled[row])):
        raise UserError(f"data.annotations has no references for any prediction of {path}")

    scored = examples.take(rows)
    scorer: Scorer = resolve_name(job.scoring)(scored, labels.format)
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


def _describes(rows: Any) -> bool:
    """Whether they are captions or tags, which matters for a table that also has questions."""
    return isinstance(rows, list) and any(isinstance(row, dict) and row.keys() & OUTPUTS for row in rows[:1])


def _predictions(rows: Any, path: Place, asks: bool) -> tuple[type[Job], list[tuple[str, Any]]]:
    """The job whose output the `rows` hold, and the name and output of each."""
    jobs = [job for job in map(default_job, TASKS) if job.asks == asks]
    names = QUESTION_KEYS if asks else MEDIA_KEYS
    if isinstance(rows, dict):
        listed = next((rows[key] for key in LISTS if isinstance(rows.get(key), list)), None)
        rows = [{names[0]: name, jobs[0].output: value} for name, value in rows.items()] if listed is None else listed
    if not (rows and isinstance(rows, list)):
        raise UserError(f'{path} holds no predictions; expected [{{"{names[0]}": 7010, "{jobs[0].output}": "…"}}, …]')
    first = next((row for row in rows if isinstance(row, dict) and not row.get("error")), {})
    job = next((job for job in jobs if job.output in first), jobs[0])
    outputs = (job.output, GQA.text) if asks else (job.output,)
    predictions = []
    for number, row in enumerate(rows, 1):
        row = row if isinstance(row, dict) else {}
        if row.get("error"):
            continue
        name, output = (next((row[key] for key in keys if key in row), None) for keys in (names, outputs))
        if type(name) not in (str, int) or (texts := _texts(output, job.lists)) is None:
            wanted = f"{'a list of' if job.lists else 'one'} {' or '.join(outputs)}, and one of {', '.join(names)}"
            raise UserError(f"{path}, prediction {number}: expected {wanted}; its keys are {some(map(repr, row))}")
        if any(len(text) > MAX_TEXT_CHARACTERS for text in texts):
            raise UserError(f"{path}, prediction {number}: past the limit of {MAX_TEXT_CHARACTERS} characters")
        predictions.append((str(name), texts if job.lists else texts[0]))
    return job, predictions


def _texts(output: Any, lists: bool) -> list[str] | None:
    """Those of a list if the task `lists`, and else its one text. None if `output` is no such thing."""
    if lists and isinstance(output, str):
        with suppress(ValueError, RecursionError):  # In CSV, a list is JSON.
            output = json.loads(output)
    texts = output if lists or isinstance(output, list) else [output]
    fits = isinstance(texts, list) and (lists or len(texts) == 1)
    return list(map(str, texts)) if fits and all(type(text) in (str, int, float) for text in texts) else None


def _by_example(predictions: list[tuple[str, Any]], examples: pa.Table, path: Place, job: type[Job]) -> dict[int, Any]:
    asks = job.asks
    find, media = (_questions if asks else _media)(examples), examples["media"]
    texts: dict[int, Any] = {}
    unknown = []
    for name, text in predictions:
        if not (rows := find(name)):
            unknown.append(name)
        elif len(rows) > 1:
            raise UserError(f"{path}: {name} could be {some(media.take(sorted(rows)).to_pylist())}")
        elif (row := min(rows)) in texts:
            repeated = (
                f"answer for question {name}"
                if asks
                else f"{'list of ' * job.lists}{job.output} for {media[row].as_py()}"
            )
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
