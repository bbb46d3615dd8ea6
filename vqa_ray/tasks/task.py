"""What training, evaluation and serving need from a task."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self, runtime_checkable

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from vqa_ray.encoders import Tokens
from vqa_ray.features.inputs import Indices
from vqa_ray.features.store import FeatureStore
from vqa_ray.features.table import Features, take
from vqa_ray.tasks.scoring import Scorer
from vqa_ray.workspace import Workspace

Prediction = dict[str, Any]
Shapes = dict[str, tuple[int, int]]
"""The tokens and width of each stream's features."""

PREDICT_BATCH = 256


@dataclass(frozen=True)
class Samples:
    """What a model is trained on: single captions, or questions."""

    media: Indices
    """Equal for samples of the same file."""
    terms: Indices
    """How many terms each sample adds to the loss."""
    loss: Callable[[nn.Module, Indices], Tensor]
    """The summed loss of a model on some of the samples."""


class Task(Protocol):
    """A task fitted to a training split: its vocabulary, and its best guess that ignores the media."""

    output: ClassVar[str]
    """The key of the predicted text in a `Prediction`."""
    headline: ClassVar[str]
    """The score that picks checkpoints and champions."""

    @classmethod
    def fit(cls, job: Any, examples: pa.Table, workspace: Workspace) -> Self: ...

    @classmethod
    def load(cls, job: Any, folder: Path) -> Self: ...

    def save(self, folder: Path) -> None: ...

    def completed(self, examples: pa.Table) -> pa.Table:
        """`examples` with what the model needs and a user may leave out."""

    def build_model(self, shapes: Shapes) -> nn.Module: ...

    def samples(self, examples: pa.Table, features: Features) -> Samples: ...

    def predict_batch(self, model: Any, examples: pa.Table, features: Features) -> list[Prediction]: ...

    def quick(self) -> Self:
        """The task as it predicts after each epoch, with a cheap method in place of a costly one."""

    def guess(self, examples: pa.Table) -> list[str]:
        """The `prior` control: predictions made without the media."""

    def scorer(self, examples: pa.Table) -> Scorer: ...


@runtime_checkable
class Groundable(Protocol):
    """A task that can use an encoder whose text tower places phrases among its pictures."""

    def phrases(self, examples: pa.Table) -> list[str]:
        """What the text tower should read of the training `examples`."""

    def grounded(self, examples: pa.Table, phrases: Mapping[str, Tokens], media: Tensor) -> Task:
        """The task, given the features of those `phrases` and of some training `media` [files, tokens, width]."""


@runtime_checkable
class Augmentable(Protocol):
    def augmented(self, examples: pa.Table, stores: Mapping[str, FeatureStore]) -> dict[str, pa.Table]:
        """More examples to train on, by how they were made of the training `examples`."""


@runtime_checkable
class Calibrable(Protocol):
    temperature: float

    def calibrated(self, model: nn.Module, examples: pa.Table, features: Features) -> Task:
        """The task, with the confidence of the trained `model` fitted to validation `examples`."""


def predict(task: Task, model: nn.Module, examples: pa.Table, features: Features) -> list[Prediction]:
    """A prediction for each of `examples`, in float32 so that none depends on its batch."""
    by_row = dict(_predictions(task, model, examples, features))
    return [by_row[row] for row in range(len(examples))]


def predict_texts(task: Task, model: nn.Module, examples: pa.Table, features: Features) -> list[str]:
    by_row = {row: prediction[task.output] for row, prediction in _predictions(task, model, examples, features)}
    return [by_row[row] for row in range(len(examples))]


@torch.inference_mode()
def _predictions(
    task: Task, model: nn.Module, examples: pa.Table, features: Features
) -> Iterator[tuple[int, Prediction]]:
    model.eval()
    examples = examples.combine_chunks()
    # In storage order, the examples of one file share a batch and the map is read from end to end.
    order = np.argsort(features["media"].starts, kind="stable") if "media" in features else np.arange(len(examples))
    for start in range(0, len(order), PREDICT_BATCH):
        rows = order[start : start + PREDICT_BATCH]
        yield from zip(rows.tolist(), task.predict_batch(model, examples.take(rows), take(features, rows)), strict=True)
