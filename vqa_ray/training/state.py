"""All that training changes, and its checkpoint."""

import json
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from vqa_ray.devices import device_of
from vqa_ray.errors import UserError
from vqa_ray.tasks.task import Shapes, Task

FORMAT_VERSION = 1
BEST, PROGRESS = "best.safetensors", "progress.json"

Epoch = dict[str, float]
"""One epoch's losses and validation scores."""


class Progress(NamedTuple):
    shapes: Shapes
    best_epoch: int
    """Counted from 1."""
    history: list[Epoch]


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
        matrices = [weight for weight in model.parameters() if weight.ndim > 1]
        vectors = [weight for weight in model.parameters() if weight.ndim <= 1]
        groups: list[dict[str, Any]] = [{"params": matrices}, {"params": vectors, "weight_decay": 0}]
        self.optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), eps=1e-9, weight_decay=weight_decay, fused=True)

    def save(self, folder: Path) -> None:
        tensors = {f"model/{name}": weight for name, weight in self.model.state_dict().items()}
        tensors |= {f"average/{name}": weight for name, weight in self.average.state_dict().items()}
        for index, moments in self.optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": moment for name, moment in moments.items()}
        save_tensors(tensors, folder / "state.safetensors")
        self.save_best(folder)

    def save_best(self, folder: Path) -> None:
        """The part of a checkpoint that is needed once training has ended."""
        save_tensors(self.best, folder / BEST)
        progress = {"format": FORMAT_VERSION} | Progress(self.shapes, self.best_epoch, self.history)._asdict()
        (folder / PROGRESS).write_text(json.dumps(progress))

    def restore(self, folder: Path) -> None:
        tensors = load_file(folder / "state.safetensors")

        def under(prefix: str) -> dict[str, Tensor]:
            return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}

        self.model.load_state_dict(under("model/"))
        self.average.load_state_dict(under("average/"))
        moments = {index: under(f"optimizer/{index}/") for index, _ in enumerate(self.model.parameters())}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
        self.best = load_file(folder / BEST)
        _, self.best_epoch, self.history = read_progress(folder)


def save_tensors(tensors: Mapping[str, Tensor], path: Path) -> None:
    """As copies: on a GPU an LSTM's weights share their memory, which safetensors refuses."""
    save_file({name: tensor.to("cpu", copy=True) for name, tensor in tensors.items()}, path)


def read_progress(folder: Path) -> Progress:
    progress = json.loads((folder / PROGRESS).read_bytes())
    if progress.pop("format") > FORMAT_VERSION:
        raise UserError(f"{folder} is a checkpoint of a newer vqa-ray; upgrade, or start afresh with --force")
    return Progress(**progress)


def best_model(task: Task, folder: Path) -> nn.Module:
    model = task.build_model(read_progress(folder).shapes)
    model.load_state_dict(load_file(folder / BEST))
    return model
