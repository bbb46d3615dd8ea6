"""`torch.compile` for a long extraction on a GPU."""

from typing import Protocol, runtime_checkable

import torch
from torch import nn


@runtime_checkable
class Compilable(Protocol):
    @property
    def model(self) -> nn.Module: ...


def compile_layers(model: nn.Module) -> None:
    """Each of a stack of like layers, which so share one compilation, and that is far shorter than a whole model's."""
    # A node with no C compiler, which Triton needs, runs them as they are.
    forgiving = torch._dynamo.config.patch(suppress_errors=True)
    for stack in model.modules():
        if isinstance(stack, nn.ModuleList | nn.Sequential) and len(stack) > 2 and len(set(map(type, stack))) == 1:
            for layer in stack:
                layer.forward = forgiving(torch.compile(layer.forward))
