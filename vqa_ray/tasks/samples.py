"""What a task gives the training loop: its samples, and their loss."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from vqa_ray.devices import device_of, sent
from vqa_ray.features.inputs import Indices
from vqa_ray.tasks.packing import Room, exactly


@dataclass(frozen=True)
class Staged:
    """A loss in two parts, of which the second only launches kernels and so can be a CUDA graph."""

    lay_out: Callable[[Indices, Room], Any]
    """Nested tensors for some samples. Their shapes, and any plain numbers among them, follow from the room."""
    loss: Callable[[nn.Module, Any], Tensor]

    def __call__(self, model: nn.Module, rows: Indices) -> Tensor:
        return self.loss(model, sent(self.lay_out(rows, exactly), device_of(model)))


@dataclass(frozen=True)
class Samples:
    """What a model is trained on: single captions, or questions."""

    media: Indices
    """Equal for samples of the same file."""
    terms: Indices
    """How many terms each sample adds to the loss."""
    loss: Callable[[nn.Module, Indices], Tensor]
    """The summed loss of a model on some of the samples."""
