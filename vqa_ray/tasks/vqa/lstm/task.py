"""CNN + LSTM as a task: fits its lexicon, and feeds its model words and pooled images."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import pyarrow as pa
import torch
from torch import nn

from vqa_ray.datasets.vectors import read_vectors
from vqa_ray.devices import device_of, sent
from vqa_ray.features.inputs import Indices
from vqa_ray.features.keys import file_key
from vqa_ray.features.table import Features, ranges
from vqa_ray.tasks.task import Shapes
from vqa_ray.tasks.vqa.lstm.model import CnnLstm, Embedding
from vqa_ray.tasks.vqa.lstm.words import Lexicon
from vqa_ray.tasks.vqa.settings import LstmJob
from vqa_ray.tasks.vqa.task import Reader, Reading, VqaTask
from vqa_ray.workspace import Workspace


@dataclass(frozen=True)
class LstmTask(VqaTask[LstmJob]):
    lexicon: Lexicon = field(default_factory=lambda: Lexicon([], torch.empty(0)))

    @classmethod
    def fit(cls, job: LstmJob, examples: pa.Table, workspace: Workspace) -> Self:
        path, width = job.words.vectors, job.words.width
        vectors = read_vectors(path, width, workspace.converted / file_key(path)[:24]) if path else None
        lexicon = Lexicon.fit(examples["question"].to_pylist(), width, vectors)
        return replace(super().fit(job, examples, workspace), lexicon=lexicon)

    @classmethod
    def load(cls, job: LstmJob, folder: Path) -> Self:
        return replace(super().load(job, folder), lexicon=Lexicon.load(folder))

    def save(self, folder: Path) -> None:
        super().save(folder)
        self.lexicon.save(folder)

    def build_model(self, shapes: Shapes) -> CnnLstm:
        embedding = Embedding(len(self.lexicon.words), self.lexicon.vectors)
        return CnnLstm(self.job.model, embedding, shapes["media"][1], len(self.answers))

    def reader(self, examples: pa.Table, features: Features) -> Reader:
        words, lengths = self.lexicon.encode(examples["question"].to_pylist())
        starts = lengths.cumsum() - lengths

        def read(model: nn.Module, rows: Indices) -> Reading:
            images = sent(features["media"].take(rows).means(), device_of(model))
            return Reading(model(images, words[ranges(starts[rows], lengths[rows])], lengths[rows]))

        return read
