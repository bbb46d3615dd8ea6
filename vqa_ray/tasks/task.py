"""What training, evaluation and serving need from a task, and how any task predicts a table of examples."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from vqa_ray.config import Job
from vqa_ray.encoders import Tokens
from vqa_ray.features.index import Index
from vqa_ray.features.store import FeatureStore
from vqa_ray.features.stream import Stream
from vqa_ray.features.table import Features, take
from vqa_ray.tasks.samples import Samples
from vqa_ray.tasks.scoring import Scorer
from vqa_ray.workspace import Workspace

Prediction = dict[str, Any]
Shapes = dict[str, tuple[int, int]]
"""The tokens and width of each stream's features."""

PREDICT_BATCH = 256


class Task(Protocol):
    """A task fitted to a training split: its vocabulary, and its best guess that ignores the media.

    Each is also `Trainable` or `Solvable`.
    """

    headline: ClassVar[str]
    """The score that picks checkpoints and champions."""

    @property
    def job(self) -> Job: ...

    @classmethod
    def fit(cls, job: Any, examples: pa.Table, workspace: Workspace) -> Self: ...

    @classmethod
    def load(cls, job: Any, folder: Path) -> Self: ...

    def save(self, folder: Path) -> None: ...

    def completed(self, examples: pa.Table) -> pa.Table:
        """`examples` with what the model needs and a user may leave out."""

    def build_model(self, shapes: Shapes) -> nn.Module: ...

    def predict_batch(self, model: Any, examples: pa.Table, features: Features) -> list[Prediction]: ...

    def scored(self, model: Any, examples: pa.Table, features: Features) -> Sequence[Any]:
        """What the `scorer` of these `examples` takes: each one's output."""

    def quick(self) -> Self:
        """The task as it predicts after each epoch, with a cheap method in place of a costly one."""

    def guess(self, examples: pa.Table) -> list[Any]:
        """The `prior` control: predictions made without the media."""

    def scorer(self, examples: pa.Table) -> Scorer: ...


class Trainable(Task, Protocol):
    """A task whose model is fitted by gradient steps."""

    def samples(self, examples: pa.Table, features: Features) -> Samples: ...


class Solution(NamedTuple):
    task: Task
    model: nn.Module
    shapes: Shapes
    training: dict[str, Any]
    """What fitting found, for the result."""
    left_out: dict[str, int]
    """How many training examples it could not use, by cause."""


@runtime_checkable
class Solvable(Protocol):
    """A task whose model follows from a summary of its examples, which is the same however they are sharded."""

    def summarise(self, examples: pa.Table, features: Features) -> Any: ...

    def merge(self, summary: Any, other: Any) -> Any: ...

    def solve(self, summary: Any, val: pa.Table, stores: Mapping[str, FeatureStore]) -> Solution: ...


class Figure(NamedTuple):
    """A picture of an index, drawn only in the forms that are asked for."""

    name: str
    title: str
    png: Callable[[], bytes]
    html: Callable[[], str]
    """A part of a page, which loads nothing."""
    facts: dict[str, Any]


@runtime_checkable
class Searchable(Protocol):
    """A task that gives files and texts points whose product says how well they match."""

    @property
    def terms(self) -> Sequence[str]:
        """The texts that it learnt."""

    @property
    def readers(self) -> Sequence[Stream]:
        """What encodes any other text, on the CPU."""

    def points(self, model: Any, features: Features) -> Tensor:
        """float16 [files, width]"""

    def query(self, model: Any, text: str) -> Tensor:
        """The point [width] of `text`. Raises `UserError` if it has none."""

    def term_scores(self, model: Any, points: Tensor) -> Tensor:
        """[files, terms]"""

    def draw(self, model: Any, index: Index) -> Figure: ...


@runtime_checkable
class Groundable(Protocol):
    """A task that can use an encoder whose text tower places phrases among its pictures."""

    def phrases(self, examples: pa.Table) -> list[str]:
        """What the text tower should read of the training `examples`."""

    def grounded(self, examples: pa.Table, phrases: Mapping[str, Tokens], media: Callable[[], Tensor]) -> Task:
        """The task, given those `phrases`' features and a reader of some training `media` [files, tokens, width]."""


@runtime_checkable
class Augmentable(Protocol):
    """A task that makes training examples of its own."""

    def augmented(self, examples: pa.Table, stores: Mapping[str, FeatureStore]) -> dict[str, pa.Table]:
        """More examples to train on, by how they were made of the training `examples`."""


class Predicted(NamedTuple):
    examples: pa.Table
    outputs: Sequence[Any]
    merits: NDArray[np.float64]
    """Each example's own headline score, or NaN if that does not count it."""
    prior_merits: NDArray[np.float64]


@runtime_checkable
class Analysable(Protocol):
    """A task that adds its own account of a model's errors to the report."""

    def analysis(self, predicted: Predicted) -> str:
        """What kinds of errors were made, as a part of a page."""


@runtime_checkable
class Calibrable(Protocol):
    """A task whose predictions come with a confidence."""

    temperature: float

    def calibrated(self, model: nn.Module, examples: pa.Table, features: Features) -> Task:
        """The task, with the confidence of the trained `model` fitted to validation `examples`."""


def predict(task: Task, model: nn.Module, examples: pa.Table, features: Features) -> list[Prediction]:
    """A prediction for each of `examples`, in float32 so that none depends on its batch."""
    by_row = dict(_predictions(task, model, examples, features))
    return [by_row[row] for row in range(len(examples))]


def predict_texts(task: Task, model: nn.Module, examples: pa.Table, features: Features) -> list[Any]:
    """Each prediction's output alone."""
    by_row = {row: prediction[task.job.output] for row, prediction in _predictions(task, model, examples, features)}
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
