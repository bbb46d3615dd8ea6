"""A transformer's linear layers in 8 bits, with ranges that are calibrated on drawn pictures."""

from collections.abc import Callable
from math import ceil
from typing import NamedTuple

import torch
from torch import Tensor, nn

from vqa_ray.devices import has_onednn
from vqa_ray.encoders.linear import USUAL_ROWS, FeedForward, Packed, fused, linear_layers

SMOOTHING = 0.5
"""How much of the difference between channels' ranges moves into the weights, as in SmoothQuant (Xiao et al., 2023)."""
MARGIN, WIDE_MARGIN = 1.3, 1.5
"""Over the calibrated range: clipping costs far more than a coarser step."""
LOUD_SHARE = 1 / 48
"""Of a feed-forward block's neurons. A few reach hundreds of times the others' range, so the loudest stay floats."""
LEAST_GELU = -0.17
FEWEST_ROWS = 64
"""A layer that calibration gives fewer, as it does one after pooling, stays as it is."""


class Range(NamedTuple):
    """Of each channel of a layer's input."""

    low: Tensor
    high: Tensor
    mean: Tensor


def is_supported(device: torch.device) -> bool:
    """Without VNNI, sums of 8-bit products can overflow, and are no faster."""
    return has_onednn(device) and any(torch.cpu.get_capabilities().get(name) for name in ("avx512_vnni", "avx_vnni"))


class Kernel:
    """From bytes, where `zero` stands for 0 and a step for 1, to floats."""

    def __init__(self, weight: Tensor, bias: Tensor, mean: Tensor, zero: int) -> None:
        self.scales = weight.abs().amax(1).clamp(min=1e-12) / 127
        rounded = (weight / self.scales[:, None]).round()
        self.bias = bias + (weight - rounded * self.scales[:, None]) @ mean  # So that rounding shifts no mean.
        self.packed = torch.ops.onednn.qlinear_prepack(rounded.to(torch.int8), [USUAL_ROWS, weight.shape[1]])
        self.zero, self.zeros = zero, torch.zeros(len(weight), dtype=torch.long)

    def __call__(
        self, steps: Tensor, dtype: torch.dtype | None, step: float = 1, zero: int = 0, approximate: str | None = None
    ) -> Tensor:
        """With no `dtype`, it gives bytes again, of that `step` and `zero`."""
        weights = self.packed, self.scales, self.zeros, self.bias
        return torch.ops.onednn.qlinear_pointwise(
            steps, 1.0, self.zero, *weights, step, zero, dtype, *fused(approximate)
        )


class Linear(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor, seen: Range, dtype: torch.dtype) -> None:
        super().__init__()
        middle, reach = (seen.high + seen.low) / 2, ((seen.high - seen.low) / 2).clamp(min=1e-4)
        step = reach**SMOOTHING / weight.square().mean(0).sqrt().clamp(min=1e-8) ** (1 - SMOOTHING)
        step *= MARGIN * (reach / step).max() / 127
        self.scale, self.shift = 1 / step, 128.5 - middle / step  # The half makes truncation round.
        self.kernel = Kernel(weight * step, bias + weight @ middle, (seen.mean - middle) / step, 128)
        self.dtype = dtype

    def steps(self, values: Tensor) -> Tensor:
        # torch's cast from floats straight to unsigned bytes is not vectorised.
        return torch.addcmul(self.shift, values, self.scale).clamp_(0, 255).short().byte()

    def forward(self, values: Tensor) -> Tensor:
        return self.kernel(self.steps(values), self.dtype)


class Block(nn.Module):
    """A feed-forward block, whose wide values never leave 8 bits."""

    def __init__(
        self, first: nn.Linear, second: nn.Linear, seen: Range, wide: Range, approximate: str, dtype: torch.dtype
    ) -> None:
        super().__init__()
        order, count = wide.high.argsort(descending=True, stable=True), ceil(LOUD_SHARE * len(wide.high))
        loud, quiet = order[:count], order[count:]
        self.loud = nn.Sequential(
            Packed(first.weight[loud], _bias(first)[loud], dtype, approximate),
            Packed(second.weight[:, loud], None, dtype),
        )
        self.step = (WIDE_MARGIN * max(float(wide.high[quiet].max()), 0) - LEAST_GELU) / 255
        self.widen = Linear(first.weight[quiet], _bias(first)[quiet], seen, dtype)
        zero = round(-LEAST_GELU / self.step)
        self.narrow = Kernel(second.weight[:, quiet] * self.step, _bias(second), wide.mean[quiet] / self.step, zero)
        self.approximate = approximate

    def forward(self, values: Tensor) -> Tensor:
        wide = self.widen.kernel(self.widen.steps(values), None, self.step, self.narrow.zero, self.approximate)
        return self.narrow(wide, self.widen.dtype).add_(self.loud(values))


@torch.no_grad()
def quantise(model: nn.Module, run: Callable[[], object], dtype: torch.dtype) -> bool:
    """Replaces the layers that `run` calls by those of 8 bits, which give `dtype`. Says whether there were any."""
    ranges = _observed(model, run)
    for name, module in list(model.named_modules()):
        if (block := FeedForward.of(module)) and block.narrowing:
            first, second = (getattr(module, part) for part in (block.widening, block.narrowing))
            if first in ranges and second in ranges:
                model.set_submodule(name, Block(first, second, ranges[first], ranges[second], block.approximate, dtype))
    for parent, name, layer in linear_layers(model):
        if layer in ranges and not FeedForward.of(parent):
            parent.add_module(name, Linear(layer.weight, _bias(layer), ranges[layer], dtype))
    return bool(ranges)


def _observed(model: nn.Module, run: Callable[[], object]) -> dict[nn.Module, Range]:
    seen: dict[nn.Module, list[Range]] = {}

    def observe(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if len(rows := inputs[0].flatten(0, -2)) >= FEWEST_ROWS:
            seen.setdefault(layer, []).append(Range(rows.amin(0), rows.amax(0), rows.float().mean(0)))

    hooks = [layer.register_forward_pre_hook(observe) for *_, layer in linear_layers(model)]
    run()
    for hook in hooks:
        hook.remove()
    stacked = {
        layer: Range(*(torch.stack(part).float() for part in zip(*all, strict=True))) for layer, all in seen.items()
    }
    return {layer: Range(low.amin(0), high.amax(0), mean.mean(0)) for layer, (low, high, mean) in stacked.items()}


def _bias(layer: nn.Linear) -> Tensor:
    return torch.zeros(layer.out_features) if layer.bias is None else layer.bias
