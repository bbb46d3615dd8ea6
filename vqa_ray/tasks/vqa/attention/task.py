"""The attention architecture as a task: grounds its answers, feeds its model and maps where that looked."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.functional import normalize

from vqa_ray.devices import device_of, sent
from vqa_ray.encoders import Tokens
from vqa_ray.features.inputs import Indices
from vqa_ray.features.table import Features
from vqa_ray.tasks.packing import Packing, Rows
from vqa_ray.tasks.phrases import places_in_frame
from vqa_ray.tasks.task import Shapes
from vqa_ray.tasks.vqa.attention.grounding import Grounding
from vqa_ray.tasks.vqa.attention.model import Answerer
from vqa_ray.tasks.vqa.normalise import caseless
from vqa_ray.tasks.vqa.settings import AttentionJob
from vqa_ray.tasks.vqa.task import Reader, Reading, VqaTask


@dataclass(frozen=True)
class AttentionTask(VqaTask[AttentionJob]):
    grounding: Grounding | None = None

    def phrases(self, examples: pa.Table) -> list[str]:
        return [caseless(answer).replace("_", " ") for answer in self.answers.texts] if self.job.model.grounded else []

    def grounded(self, examples: pa.Table, phrases: Mapping[str, Tokens], media: Callable[[], Tensor]) -> Self:
        answers = torch.from_numpy(np.concatenate([phrases[text] for text in self.phrases(examples)]))
        return replace(self, grounding=Grounding.fit(self.job.features, media(), answers))

    @classmethod
    def load(cls, job: AttentionJob, folder: Path) -> Self:
        tensors = load_file(folder / "grounding.safetensors")
        return replace(super().load(job, folder), grounding=Grounding(**tensors) if tensors else None)

    def save(self, folder: Path) -> None:
        super().save(folder)
        save_file(dict(self.grounding.named_buffers()) if self.grounding else {}, folder / "grounding.safetensors")

    def build_model(self, shapes: Shapes) -> Answerer:
        return Answerer(
            self.job.model, len(self.answers), shapes["media"], shapes["question"][1], deepcopy(self.grounding)
        )

    def reader(self, examples: pa.Table, features: Features) -> Reader:
        def read(model: nn.Module, rows: Indices) -> Reading:
            questions, (images, owners) = features["question"].take(rows), features["media"].take(rows).distinct()
            layout = Packing.of(questions.lengths, owners), Rows.of(owners, np.ones_like(owners))
            logs, attention = model(*sent((images.stacked(), questions.packed(), *layout), device_of(model)))
            return Reading(logs, None if model.training else self._on_the_grid(attention))

        return read

    def _on_the_grid(self, attention: Tensor) -> Tensor | None:
        """[questions, rows, columns] from `attention` [questions, tokens], if the encoder's tokens form a grid."""
        settings, tokens = self.job.features, attention.shape[1]
        if not settings.grid or tokens != len(range(0, settings.frames * (1 + settings.grid**2), settings.period)):
            return None
        cells = attention.new_zeros(len(attention), 1 + settings.grid**2)
        cells.index_add_(1, places_in_frame(settings, tokens).to(cells.device), attention)
        return normalize(cells[:, 1:], p=1).unflatten(1, (settings.grid, -1))
