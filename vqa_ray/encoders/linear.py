"""A frozen model's linear layers, on oneDNN's kernels with their weights laid out once."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from vqa_ray.config import Precision
from vqa_ray.devices import float_type, has_onednn

USUAL_ROWS = 784
"""oneDNN picks its layout by this, and serves any other number with it."""


class Packed(nn.Module):
    """A linear layer, and then any GELU, whose `approximate` is given, while the result is still in the cache."""

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype, approximate: str | None = None) -> None:
        super().__init__()
        self.out_features, self.in_features = weight.shape
        self.packed = torch.ops.mkldnn._reorder_linear_weight(weight.to(dtype), USUAL_ROWS)
        self.bias = None if bias is None else bias.to(dtype)
        self.then = fused(approximate)

    @cached_property
    def weight(self) -> Tensor:
        """For the few models that read it themselves."""
        return self.packed.to_dense()

    def forward(self, values: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(values.to(self.packed.dtype), self.packed, self.bias, *self.then)


def fused(approximate: str | None) -> tuple[str, list[float], str]:
    return ("gelu", [], approximate) if approximate else ("none", [], "")


class FeedForward(NamedTuple):
    """A module that is no more than a widening layer, a GELU and perhaps a narrowing layer. These are their names."""

    widening: str
    activation: str
    narrowing: str | None
    approximate: str

    @classmethod
    def of(cls, module: nn.Module) -> FeedForward | None:
        parts = {name: part for name, part in module.named_children() if type(part) not in (nn.Dropout, nn.Identity)}
        layers = {name: part for name, part in parts.items() if type(part) is nn.Linear}
        others = [name for name in parts if name not in layers]
        if len(others) != 1 or len(layers) not in (1, 2) or not (approximate := _gelu_kind(parts[others[0]])):
            return None
        first, *second = layers.values()
        # A gated block narrows from half the width, and its GELU sees that half alone.
        if first.out_features <= first.in_features or any(other.in_features != first.out_features for other in second):
            return None
        widening, *narrowing = layers
        return cls(widening, others[0], next(iter(narrowing), None), approximate)


def _gelu_kind(module: nn.Module) -> str | None:
    """Libraries have a dozen classes for it, some of which are other curves."""
    if "gelu" not in type(module).__name__.lower() or list(module.parameters()):
        return None
    probe = torch.linspace(-12, 12, 97)
    kinds = (
        kind for kind in ("none", "tanh") if module(probe.clone()).allclose(gelu(probe, approximate=kind), 0, 1e-5)
    )
    return next(kinds, None)


def linear_layers(model: nn.Module) -> Iterator[tuple[nn.Module, str, nn.Linear]]:
    """Each with its parent, and its name there."""
    for parent in list(model.modules()):
        yield from [(parent, name, child) for name, child in parent.named_children() if type(child) is nn.Linear]


@torch.no_grad()
def freeze(model: nn.Module, device: torch.device, precision: Precision) -> None:
    """Readies `model` for inference under `autocast`, which would otherwise cast its matrices in every call."""
    model.eval().requires_grad_(False).to(device)
    dtype = float_type(device, precision)
    if has_onednn(device):
        blocks = {module: block for module in model.modules() if (block := FeedForward.of(module))}
        for parent, name, layer in linear_layers(model):
            block = blocks.get(parent)
            if approximate := block.approximate if block and name == block.widening else None:
                parent.add_module(blocks[parent].activation, nn.Identity())
            parent.add_module(name, Packed(layer.weight, layer.bias, dtype, approximate))
    for module in model.modules():
        if type(module) in (nn.Linear, nn.Conv2d):
            module.to(dtype)
