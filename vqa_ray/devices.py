"""Which device and number format this process computes with."""

import torch
from torch import nn

from vqa_ray.config import Precision


def local_device(gpu: bool) -> torch.device:
    """This process's GPU if it may use one and has one, else the CPU."""
    return torch.device("cuda" if gpu and torch.cuda.is_available() else "cpu")


def device_of(model: nn.Module) -> torch.device:
    return next(model.parameters()).device


def uses_bf16(device: torch.device, precision: Precision) -> bool:
    """Only where the hardware has it: where it is emulated, float32 is faster."""
    if precision == "float32":
        return False
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def autocast(device: torch.device, precision: Precision) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=uses_bf16(device, precision))


def freeze(model: nn.Module, device: torch.device, precision: Precision) -> None:
    """Readies `model` for inference under `autocast`, which would otherwise cast its matrices in every call."""
    model.eval().to(device)
    if uses_bf16(device, precision):
        for module in model.modules():
            if type(module) is nn.Linear:
                module.bfloat16()
