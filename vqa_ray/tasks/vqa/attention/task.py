from dataclasses import dataclass

import pyarrow as pa
from torch import nn

from vqa_ray.devices import device_of
from vqa_ray.features.inputs import Indices
from vqa_ray.features.table import Features
from vqa_ray.tasks.packing import Packing
from vqa_ray.tasks.task import Shapes
from vqa_ray.tasks.vqa.attention.model import Answerer
from vqa_ray.tasks.vqa.settings import AttentionJob
from vqa_ray.tasks.vqa.task import Reader, Reading, VqaTask


@dataclass(frozen=True)
class AttentionTask(VqaTask[AttentionJob]):
    def build_model(self, shapes: Shapes) -> Answerer:
        return Answerer(self.job.model, len(self.answers), shapes["media"], shapes["question"][1])

    def reader(self, examples: pa.Table, features: Features) -> Reader:
        def read(model: nn.Module, rows: Indices) -> Reading:
            device, questions = device_of(model), features["question"].take(rows)
            images, owners = features["media"].take(rows).distinct()
            packing = Packing.of(questions.lengths, owners, device, causal=False)
            return Reading(model(images.to(device), questions.packed().to(device), packing))

        return read
