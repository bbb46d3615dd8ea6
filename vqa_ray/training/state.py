"""All that training changes, and its checkpoint."""

import json
import os
from collections.abc import Mapping
from copy import deepcopy
from itertools import count, takewhile
from typing import Any, NamedTuple, Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn

from vqa_ray.devices import device_of, use_threads
from vqa_ray.errors import UserError
from vqa_ray.storage import Place
from vqa_ray.storage.files import write_bytes
from vqa_ray.tasks.task import Shapes, Task

FORMAT_VERSION = 1

Tensors = dict[str, Tensor]
Epoch = dict[str, float]
"""One epoch's losses and validation scores."""


class Progress(NamedTuple):
    shapes: Shapes
    best_epoch: int
    """Counted from 1."""
    history: list[Epoch]
    step: int
    """How many steps the epoch after those has had."""
    threads: tuple[int, int | None]
    """How many it used, and the cores of its machine."""


class State:
    def __init__(self, model: nn.Module, shapes: Shapes, weight_decay: float) -> None:
        self.model = model
        self.shapes = shapes
        # Moved, since that is when an LSTM lays its weights out for cuDNN.
        self.average = deepcopy(model).to(device_of(model)).requires_grad_(False).eval()
        """A moving average of the weights, which is what is validated and kept."""
        self.best = deepcopy(model.state_dict())
        self.best_epoch = 0
        self.history: list[Epoch] = []
        self.step = 0
        self.ranks: list[Tensors] = []
        """Within an epoch, what each rank has of its own."""
        matrices = [weight for weight in model.parameters() if weight.ndim > 1]
        vectors = [weight for weight in model.parameters() if weight.ndim <= 1]
        groups: list[dict[str, Any]] = [{"params": matrices}, {"params": vectors, "weight_decay": 0}]
        self.optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), eps=1e-9, weight_decay=weight_decay, fused=True)

    def save(self, path: Place) -> None:
        tensors = _named("model", self.model.state_dict()) | _named("average", self.average.state_dict())
        for index, moments in self.optimizer.state_dict()["state"].items():
            tensors |= _named(f"optimizer/{index}", moments)
        for rank, own in enumerate(self.ranks):
            tensors |= _named(f"rank/{rank}", own)
        self.save_best(path, tensors)

    def save_best(self, path: Place, more: Tensors | None = None) -> None:
        """Only what is needed once training has ended."""
        threads = torch.get_num_threads(), os.cpu_count()
        progress = Progress(self.shapes, self.best_epoch, self.history, self.step, threads)._asdict()
        text = torch.tensor(list(json.dumps({"format": FORMAT_VERSION} | progress).encode()), dtype=torch.uint8)
        write_bytes(path, save(apart({"progress": text} | _named("best", self.best) | (more or {}))))

    def restore(self, checkpoint: Checkpoint) -> None:
        self.model.load_state_dict(checkpoint.under("model"))
        self.average.load_state_dict(checkpoint.under("average"))
        moments = {index: checkpoint.under(f"optimizer/{index}") for index, _ in enumerate(self.model.parameters())}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
        self.best = checkpoint.under("best")
        _, self.best_epoch, self.history, self.step, (threads, cores) = checkpoint.progress
        if cores == os.cpu_count():  # Another number would round sums otherwise.
            use_threads(threads)
        self.ranks = list(takewhile(bool, (checkpoint.under(f"rank/{rank}") for rank in count())))


class Checkpoint(NamedTuple):
    """One file, so that it is replaced in one step in a bucket too."""

    progress: Progress
    tensors: Tensors

    @classmethod
    def read(cls, path: Place) -> Self:
        try:
            tensors = load(path.read_bytes())
        except SafetensorError as error:
            raise UserError(f"{path} is damaged; start afresh with --force") from error
        progress = json.loads(tensors["progress"].numpy().tobytes())
        if progress.pop("format") > FORMAT_VERSION:
            raise UserError(f"{path} is a checkpoint of a newer vqa-ray; upgrade, or start afresh with --force")
        return cls(Progress(**progress), tensors)

    def under(self, part: str) -> Tensors:
        prefix = f"{part}/"
        return {name.removeprefix(prefix): t for name, t in self.tensors.items() if name.startswith(prefix)}

    def best_model(self, task: Task) -> nn.Module:
        model = task.build_model(self.progress.shapes)
        model.load_state_dict(self.under("best"))
        return model


def _named(part: str, tensors: Mapping[str, Tensor]) -> Tensors:
    return {f"{part}/{name}": tensor for name, tensor in tensors.items()}


def apart(tensors: Mapping[str, Tensor]) -> Tensors:
    """Copies: on a GPU an LSTM's weights share their memory, which safetensors refuses."""
    return {name: tensor.to("cpu", copy=True) for name, tensor in tensors.items()}
