"""What the VQA architectures share: the answers, the loss, the controls and calibrated predictions."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from safetensors.torch import load_model, save_model
from scipy.sparse import csr_array
from torch import Tensor, nn

from vqa_ray.devices import sent
from vqa_ray.errors import UserError, some
from vqa_ray.features.inputs import Indices, distinct
from vqa_ray.features.store import FeatureStore
from vqa_ray.features.table import Features, ranges, take
from vqa_ray.tasks.samples import Samples
from vqa_ray.tasks.task import PREDICT_BATCH, Predicted, Prediction, Shapes, predict_texts
from vqa_ray.tasks.vqa.analysis import analysis
from vqa_ray.tasks.vqa.answers import Vocabulary, shares
from vqa_ray.tasks.vqa.metrics import AnswerScorer, consensus
from vqa_ray.tasks.vqa.mirror import mirrored
from vqa_ray.tasks.vqa.prior import QuestionPrior
from vqa_ray.tasks.vqa.settings import VqaJob
from vqa_ray.workspace import Workspace

TEMPERATURES = torch.logspace(-2, 2, 41, base=2)
CALIBRATION_QUESTIONS = 20_000


class Reading(NamedTuple):
    logits: Tensor
    """Log-probabilities [questions, candidates], and minus infinity where a question has fewer."""
    attention: Tensor | None = None
    """[questions, rows, columns]"""


Reader = Callable[[nn.Module, Indices], Reading]
"""Applies a model to some rows of the examples that it was made for."""


@dataclass(frozen=True)
class VqaTask[J: VqaJob](ABC):
    headline: ClassVar[str] = "accuracy"

    job: J
    answers: Vocabulary
    prior: QuestionPrior
    temperature: float = 1.0
    brief: bool = False
    """Whether it gives only the best answer and the main scores, as after each epoch."""

    @abstractmethod
    def build_model(self, shapes: Shapes) -> nn.Module: ...

    @abstractmethod
    def reader(self, examples: pa.Table, features: Features) -> Reader: ...

    @classmethod
    def fit(cls, job: J, examples: pa.Table, workspace: Workspace) -> Self:
        answers = Vocabulary.fit(examples, job.answers)
        prior, targets = QuestionPrior(len(answers)), shares(answers.votes(examples))
        rows = np.flatnonzero(targets.sum(1))
        prior.fit(examples["question"].take(rows).to_pylist(), targets[rows])
        return cls(job, answers, prior)

    @classmethod
    def load(cls, job: J, folder: Path) -> Self:
        saved = json.loads((folder / "answers.json").read_bytes())
        prior = QuestionPrior(len(saved["answers"]))
        load_model(prior, folder / "prior.safetensors")
        return cls(job, Vocabulary(saved["answers"]), prior, saved["temperature"])

    def save(self, folder: Path) -> None:
        (folder / "answers.json").write_text(
            json.dumps({"answers": self.answers.texts, "temperature": self.temperature})
        )
        save_model(self.prior, str(folder / "prior.safetensors"))

    def augmented(self, examples: pa.Table, stores: Mapping[str, FeatureStore]) -> dict[str, pa.Table]:
        return {"mirrored": mirrored(examples)} if self.job.train.mirror else {}

    def completed(self, examples: pa.Table) -> pa.Table:
        return examples

    def targets(self, examples: pa.Table) -> csr_array:
        """Each candidate's weight in the loss [examples, candidates]: the accuracy that it would get."""
        votes = self.answers.votes(examples)
        people = np.repeat(pc.list_value_length(examples["references"]).to_numpy(), np.diff(votes.indptr))
        return csr_array((consensus(votes.data, people), votes.indices, votes.indptr), votes.shape, np.float32)

    def samples(self, examples: pa.Table, features: Features) -> Samples:
        targets = self.targets(examples)
        targets = targets[answerable := np.flatnonzero(targets.sum(1))]
        counts = np.diff(targets.indptr).astype(np.int64)
        read, smoothing = self.reader(examples, features), self.job.model.label_smoothing

        def loss(model: nn.Module, rows: Indices) -> Tensor:
            logs, wanted = read(model, answerable[rows]).logits, ranges(targets.indptr[rows], counts[rows])
            flat = np.repeat(np.arange(len(rows)), counts[rows]) * logs.shape[1] + targets.indices[wanted]
            places, weights = sent((torch.from_numpy(flat), torch.from_numpy(targets.data[wanted])), logs.device)
            total = -(logs.flatten().index_select(0, places) * weights).sum()
            if not smoothing:
                return total
            evenly = logs.nan_to_num(torch.nan, neginf=0).sum(1) / (logs > -torch.inf).sum(1)
            return (1 - smoothing) * total - smoothing * evenly.sum()

        _, files = distinct(examples["media_key"])
        return Samples(files[answerable], np.ones_like(answerable), loss)

    def candidates(self, logits: Tensor, choices: list[list[str] | None]) -> tuple[Tensor, list[list[str]]]:
        """The `logits` of each question's candidates, and their texts. `choices` narrow them."""
        candidates = [self.answers.texts] * len(choices)
        for row, given in enumerate(choices):
            if given:
                if (columns := self.answers.find(given)).max() < 0:
                    raise UserError(f"the model was never taught any of the choices {some(given)}")
                spelt = dict(zip(columns.tolist(), given, strict=True))
                candidates[row] = [spelt.get(column, "") for column in range(len(self.answers))]
                logits[row, ~torch.tensor(list(map(bool, candidates[row])))] = -torch.inf
        return logits, candidates

    def predict_batch(self, model: nn.Module, examples: pa.Table, features: Features) -> list[Prediction]:
        logits, attention = self.reader(examples, features)(model, np.arange(len(examples)))
        logits, candidates = self.candidates(logits, examples["choices"].to_pylist())
        if self.brief:
            return [{"answer": answer} for answer in _likeliest(logits, candidates)]
        settings = self.job.decode
        temperature = self.temperature if settings.temperature == "calibrated" else settings.temperature
        top, places = logits.topk(min(settings.top, logits.shape[1]))
        confidences = (logits / temperature).softmax(1).gather(1, places).double().round(decimals=4)
        predictions = []
        for texts, *ranked in zip(candidates, top.tolist(), places.tolist(), confidences.tolist(), strict=True):
            best = [{"answer": texts[k], "confidence": p} for z, k, p in zip(*ranked, strict=True) if z > -np.inf]
            predictions.append(best[0] | {"answers": best})
        if attention is not None:
            for prediction, grid in zip(predictions, attention.double().round(decimals=4).tolist(), strict=True):
                prediction["attention"] = grid
        return predictions

    @torch.inference_mode()
    def calibrated(self, model: nn.Module, examples: pa.Table, features: Features) -> Self:
        """With the temperature that brings the best answer's confidence nearest to its accuracy."""
        rows = np.random.default_rng(0).permutation(len(examples))[:CALIBRATION_QUESTIONS]
        examples = examples.take(rows)
        read, choices = self.reader(examples, take(features, rows)), examples["choices"].to_pylist()
        answers, confidences = [], []
        for batch in np.array_split(np.arange(len(rows)), -(-len(rows) // PREDICT_BATCH)):
            logits, candidates = self.candidates(read(model.eval(), batch).logits, [choices[row] for row in batch])
            answers += _likeliest(logits, candidates)
            confidences.append(torch.stack([(logits / t).softmax(1).amax(1) for t in TEMPERATURES]).cpu())
        right = torch.from_numpy(self.quick().scorer(examples).accuracy(answers))
        errors = (torch.cat(confidences, 1) - right).square().mean(1)
        return replace(self, temperature=round(float(TEMPERATURES[errors.argmin()]), 3))

    def scored(self, model: nn.Module, examples: pa.Table, features: Features) -> list[str]:
        return predict_texts(self, model, examples, features)

    def analysis(self, predicted: Predicted) -> str:
        return analysis(self.answers, predicted)

    def quick(self) -> Self:
        return replace(self, brief=True)

    def guess(self, examples: pa.Table) -> list[str]:
        guesses, choices = [], iter(examples["choices"].to_pylist())
        for logits in self.prior.logits(examples["question"].to_pylist()):
            if given := next(choices):
                guesses.append(given[np.append(logits, np.float32("-inf"))[self.answers.find(given)].argmax()])
            else:
                guesses.append(self.answers.texts[logits.argmax()])
        return guesses

    def scorer(self, examples: pa.Table) -> AnswerScorer:
        return AnswerScorer(examples, self.job.data.format, self.brief)


def _likeliest(logits: Tensor, candidates: list[list[str]]) -> list[str]:
    return [texts[best] for texts, best in zip(candidates, logits.argmax(1).tolist(), strict=True)]
