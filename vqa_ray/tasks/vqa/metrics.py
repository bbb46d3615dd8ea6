"""VQA's consensus accuracy, by kind of question, with GQA's consistency and DAQUAR's WUPS."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.sparse import csr_array, hstack

from vqa_ray.datasets.examples import UNBALANCED
from vqa_ray.features.inputs import Indices, spread
from vqa_ray.tasks.vqa import wups
from vqa_ray.tasks.vqa.normalise import as_written, caseless, official, unordered

Floats = NDArray[np.float64]

# So few people form no consensus, and matching any of them is right.
FEW = 3


def consensus(matches: NDArray[np.number], people: Indices) -> Floats:
    """min(matches / 3, 1), averaged over leaving each of the `people` out."""
    agreed = matches * np.clip((matches - 1) / 3, 0, 1) + (people - matches) * np.minimum(matches / 3, 1)
    return np.where(people > FEW, agreed / people, matches > 0)


class Accuracy:
    """Each question's accuracy. Texts are normalised once each, not once for each of millions of uses."""

    def __init__(self, references: pa.ChunkedArray, sets: bool = False) -> None:
        self.forms = unordered if sets else caseless, as_written, official
        """How answers are compared where few people gave any, where more did and all agree, and where they differ."""
        self.codes: dict[str, int] = {}
        texts, which, self.rows = spread(references)
        self.people = np.bincount(self.rows, minlength=len(references))
        codes = self._encode(texts)
        written, firsts = codes[which, 1], self.people.cumsum() - self.people
        dissent = np.bincount(self.rows, written != written[firsts[self.rows]], len(references))
        # The benchmark normalises only where its people disagree.
        self.form = np.where(self.people > FEW, 1 + (dissent > 0), 0)
        self.references = codes[which, self.form[self.rows]]

    def __call__(self, predictions: Sequence[str]) -> Floats:
        answers = pa.array(predictions, pa.string()).dictionary_encode()
        given = self._encode(answers.dictionary.to_pylist())[answers.indices.to_numpy(), self.form]
        return consensus(np.bincount(self.rows, self.references == given[self.rows], len(given)), self.people)

    def _encode(self, texts: list[str]) -> Indices:
        """A number [texts, forms] for each form of each of `texts`."""
        codes = [self.codes.setdefault(form(text), len(self.codes)) for text in texts for form in self.forms]
        return np.array(codes, np.int64).reshape(-1, len(self.forms))


class AnswerScorer:
    """Each score is a ratio of two sums over the questions. A `brief` one leaves out the finer kinds and WUPS."""

    def __init__(self, examples: pa.Table, data_format: str, brief: bool = False) -> None:
        self.accuracy = Accuracy(examples["references"], sets=data_format == "daquar")
        kinds, which, rows = spread(examples["kinds"])
        shown = sorted((kind for kind in kinds if not (brief and "/" in kind)), key=lambda kind: ("/" in kind, kind))
        members = csr_array((np.ones(len(rows)), (rows, which)), shape=(len(examples), len(kinds)))
        unbalanced = members[:, [k for k, kind in enumerate(kinds) if kind == UNBALANCED]]
        counted = 1.0 - unbalanced.sum(1)[:, None]
        self.members = hstack([csr_array(counted), members[:, [kinds.index(kind) for kind in shown]]], "csr")
        self.entailed = csr_array(_entailment(examples).multiply(counted))
        with_wups = data_format == "daquar" and not brief and wups.available()
        self.truths = pc.list_element(examples["references"], 0).to_pylist() if with_wups else []

        measures = ["accuracy", *(wups.THRESHOLDS if with_wups else ())]
        self.names = [measure + kind for measure in measures for kind in ["", *(f"_{kind}" for kind in shown)]]
        self.names += ["consistency"] * bool(self.entailed.nnz)

    def statistics(self, predictions: Sequence[str]) -> csr_array:
        right = self.accuracy(predictions)
        measures = [right, *(wups.scores(predictions, self.truths) if self.truths else ())]
        sums, counts = [self.members.multiply(scores[:, None]) for scores in measures], [self.members] * len(measures)
        if self.entailed.nnz:  # Over the right answers that entail others: the share of those that are right too.
            sums.append(csr_array((right * (self.entailed @ right))[:, None]))
            counts.append(csr_array((right * (self.entailed.sum(1) > 0))[:, None]))
        return csr_array(hstack(sums + counts))

    def scores(self, totals: Floats) -> dict[str, Floats]:
        sums, counts = np.split(totals, 2, -1)
        with np.errstate(invalid="ignore"):
            return dict(zip(self.names, np.moveaxis(sums / counts, -1, 0), strict=True))


def _entailment(examples: pa.Table) -> csr_array:
    """Weights [questions, questions] that average over those of a question's entailed ones that are present."""
    ids, which, rows = spread(examples["entailed"])
    others = pc.index_in(pa.array(ids, pa.string()), examples["id"].combine_chunks()).fill_null(-1).to_numpy()[which]
    rows, others = rows[others >= 0], others[others >= 0]
    return csr_array((1 / np.bincount(rows)[rows], (rows, others)), shape=(len(examples),) * 2)
