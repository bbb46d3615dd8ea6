"""The VQA task."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa
import torch
from safetensors.torch import load_model, save_model
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from vqa_ray.devices import device_of
from vqa_ray.errors import UserError
from vqa_ray.features.table import Features, Indices, take
from vqa_ray.tasks.packing import Packing
from vqa_ray.tasks.task import Prediction, Samples, Shapes
from vqa_ray.tasks.vqa.metrics import AnswerScorer, normalise
from vqa_ray.tasks.vqa.model import Answerer
from vqa_ray.tasks.vqa.prior import QuestionPrior
from vqa_ray.tasks.vqa.settings import VqaJob


@dataclass(frozen=True)
class VqaTask:
    output: ClassVar[str] = "answer"
    headline: ClassVar[str] = "accuracy"

    job: VqaJob
    answers: list[str]
    prior: QuestionPrior

    @classmethod
    def fit(cls, job: VqaJob, examples: pa.Table) -> Self:
        counts = Counter(map(normalise, examples["references"].combine_chunks().flatten().to_pylist()))
        ranked = sorted(counts, key=lambda answer: (-counts[answer], answer))
        answers = [answer for answer in ranked[: job.answers.size] if counts[answer] >= job.answers.min_count]
        if not answers:
            raise UserError(f"no answer occurs {job.answers.min_count} times in training; lower answers.min_count")
        task = cls(job, answers, QuestionPrior(len(answers)))
        rows, targets = task._targets(examples)
        task.prior.fit(examples["question"].take(rows).to_pylist(), targets)
        return task

    @classmethod
    def load(cls, job: VqaJob, folder: Path) -> Self:
        answers = json.loads((folder / "answers.json").read_bytes())
        prior = QuestionPrior(len(answers))
        load_model(prior, folder / "prior.safetensors")
        return cls(job, answers, prior)

    def save(self, folder: Path) -> None:
        (folder / "answers.json").write_text(json.dumps(self.answers))
        save_model(self.prior, str(folder / "prior.safetensors"))

    def build_model(self, shapes: Shapes) -> Answerer:
        return Answerer(self.job.model, len(self.answers), shapes["media"], shapes["question"][1])

    def samples(self, examples: pa.Table, features: Features) -> Samples:
        answerable, targets = self._targets(examples)
        features = take(features, answerable)

        def loss(model: nn.Module, rows: Indices) -> Tensor:
            logits = _logits(model, take(features, rows))
            wanted = torch.from_numpy(targets[rows].toarray()).to(logits.device)
            return cross_entropy(logits, wanted, reduction="sum", label_smoothing=self.job.model.label_smoothing)

        return Samples(features["media"].starts, np.ones_like(answerable), loss)

    def predict_batch(self, model: Answerer, features: Features) -> list[Prediction]:
        return [{"answer": self.answers[best]} for best in _logits(model, features).argmax(1).tolist()]

    def quick(self) -> Self:
        return self

    def guess(self, examples: pa.Table) -> list[str]:
        return [self.answers[best] for best in self.prior.guess(examples["question"].to_pylist())]

    def scorer(self, examples: pa.Table) -> AnswerScorer:
        return AnswerScorer(examples["references"].to_pylist(), examples["kind"].to_pylist())

    def _targets(self, examples: pa.Table) -> tuple[Indices, csr_array]:
        """The examples that have a known answer, and each answer's share [those examples, answers] of them."""
        known = {answer: column for column, answer in enumerate(self.answers)}
        votes = [
            (row, known[answer])
            for row, references in enumerate(examples["references"].to_pylist())
            for answer in map(normalise, references)
            if answer in known
        ]
        voters, columns = np.array(votes, np.int64).reshape(-1, 2).T
        answerable, rows, totals = np.unique(voters, return_inverse=True, return_counts=True)
        shares = (1 / totals[rows]).astype(np.float32)
        return answerable, csr_array((shares, (rows, columns)), shape=(len(answerable), len(known)))


def _logits(model: nn.Module, features: Features) -> Tensor:
    device = device_of(model)
    images, owners = features["media"].distinct()
    questions = features["question"]
    packing = Packing.of(questions.lengths, owners, device, causal=False)
    return model(images.to(device), questions.packed().to(device), packing)
