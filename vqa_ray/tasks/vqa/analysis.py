"""Which answers a model takes for which, and how it fares on rare ones."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from vqa_ray.features.inputs import spread
from vqa_ray.pages import render
from vqa_ray.tasks.task import Predicted
from vqa_ray.tasks.vqa.answers import Vocabulary
from vqa_ray.tasks.vqa.normalise import NUMBERS, caseless, official

KINDS = YES_NO, NUMBER, OTHER = "yes/no", "number", "other"
SHOWN_ANSWERS = 10
BANDS = {"the 10 commonest": 10, "the next 90": 100, "the rarer ones": np.inf}
UNKNOWN = "those not in its vocabulary"


class Confusion(NamedTuple):
    labels: list[str]
    counts: list[list[int]]
    """[true, given], with a last column for any other that was given."""


def analysis(answers: Vocabulary, predicted: Predicted) -> str:
    truths = commonest_references(predicted.examples)
    return render(
        Path(__file__).with_name("analysis.html.j2"),
        confusions=confusions(truths, predicted.outputs, (predicted.merits > 0).tolist()),
        bands=list(frequency_bands(answers, truths, predicted)),
    )


def commonest_references(examples: pa.Table) -> list[str]:
    texts, which, rows = spread(examples["references"])
    return [texts[text] for text in csr_array((np.ones(len(rows)), (rows, which))).argmax(1)]


def confusions(truths: Sequence[str], outputs: Sequence[str], accepted: Sequence[bool]) -> dict[str, Confusion]:
    """By title, for those that any question falls in. `accepted` says which outputs earned any accuracy."""
    pairs = Counter[tuple[str, str]]()
    for (true, given, earned), count in Counter(zip(truths, outputs, accepted, strict=True)).items():
        # The benchmark takes "two" for 2, and "None" for 0, only on some questions.
        pairs[caseless(true), caseless(true if earned and official(true) == official(given) else given)] += count
    kinds, asked = Counter[tuple[str, str]](), Counter[str]()
    for (true, given), count in pairs.items():
        kinds[_kind(true), _kind(given)] += count
        asked[true] += count
    common = {kind: [text for text, _ in asked.most_common() if _kind(text) == kind][:SHOWN_ANSWERS] for kind in KINDS}
    tables = {
        "Yes and no": _confusion(pairs, ["yes", "no"]),
        "Numbers": _confusion(pairs, sorted(common[NUMBER], key=lambda text: (len(text), text))),
        "The commonest other answers": _confusion(pairs, common[OTHER]),
    }
    usual = {caseless(text): text for text, _ in reversed(Counter(truths).most_common())}
    return {"Answer type": _confusion(kinds, list(KINDS))} | {
        title: table._replace(labels=[usual.get(label, label) for label in table.labels])
        for title, table in tables.items()
        if any(map(any, table.counts))
    }


def frequency_bands(answers: Vocabulary, truths: Sequence[str], predicted: Predicted) -> Iterator[dict[str, Any]]:
    """Questions by how common their answer was in training."""
    true, given = (
        np.where((ranks := answers.find(texts)) < 0, len(BANDS), np.searchsorted([*BANDS.values()], ranks, "right"))
        for texts in (truths, predicted.outputs)
    )
    counted = ~np.isnan(predicted.merits)
    for band, name in enumerate([*BANDS, UNKNOWN]):
        if (rows := counted & (true == band)).any():
            scores = {"accuracy": predicted.merits[rows].mean(), "prior": predicted.prior_merits[rows].mean()}
            shares = {"asked": rows.sum() / counted.sum(), "given": (given[counted] == band).mean()}
            yield {"name": name, "questions": int(rows.sum())} | scores | shares


def _kind(answer: str) -> str:
    return YES_NO if answer in ("yes", "no") else NUMBER if answer.isdecimal() or answer in NUMBERS else OTHER


def _confusion(pairs: Counter[tuple[str, str]], labels: list[str]) -> Confusion:
    places, counts = {label: place for place, label in enumerate(labels)}, np.zeros((len(labels), len(labels) + 1), int)
    for (true, given), count in pairs.items():
        if true in places:
            counts[places[true], places.get(given, -1)] += count
    return Confusion(labels, counts.tolist())
