"""Which device and number format this process computes with."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_map_only

from vqa_ray.config import Precision

# Not cuDNN's, which compiles for a tenth of a second at each new shape: texts give one in almost every batch.
ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3  # From malloc.h.


def limit_kernel_caches(capacity: int) -> None:
    """Texts give most batches a new shape, so on a CPU oneDNN would fill a gigabyte with kernels used once."""
    for name in "ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY":
        os.environ.setdefault(name, str(capacity))


def keep_freed_memory(training: bool = False) -> None:
    """glibc returns each layer's activations to the system, and faulting them in again can take a third of the time."""
    # Except in training, blocks over 10 MiB are mostly files. Kept, they would stay in the arena of each thread.
    kept, largest = (1024, 32) if training else (128, 10)
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for option, mebibytes in (M_TRIM_THRESHOLD, kept), (M_TOP_PAD, 64), (M_MMAP_THRESHOLD, largest):
            mallopt(option, mebibytes * 2**20)


def use_threads(count: int) -> None:
    """For this thread alone. Give only one thread several: once two teams exist, OpenMP slows every step."""
    if torch.get_num_threads() != count:  # Asking also settles this thread's default, which would later undo ours.
        torch.set_num_threads(count)


def local_device(gpu: bool) -> torch.device:
    """This process's GPU if it may use one and has one, else the CPU."""
    return torch.device("cuda" if gpu and torch.cuda.is_available() else "cpu")


def device_of(model: nn.Module) -> torch.device:
    return next(chain(model.parameters(), model.buffers())).device


def sent[T](tensors: T, device: torch.device) -> T:
    """Nested `tensors` on `device`. From pinned memory, so that the host need not wait for what the GPU has queued."""

    def send(tensor: Tensor) -> Tensor:
        return tensor.pin_memory().to(device, non_blocking=True) if tensor.is_cpu else tensor

    return tree_map_only(Tensor, send, tensors) if device.type == "cuda" else tensors


def uses_bf16(device: torch.device, precision: Precision) -> bool:
    """Only where the hardware has it: where it is emulated, float32 is faster."""
    if precision == "float32":
        return False
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def float_type(device: torch.device, precision: Precision) -> torch.dtype:
    return torch.bfloat16 if uses_bf16(device, precision) else torch.float32


def has_onednn(device: torch.device) -> bool:
    return (
        device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx2")) and torch.backends.mkldnn.is_available()
    )


@contextmanager
def autocast(device: torch.device, precision: Precision, few_shapes: bool = False) -> Iterator[None]:
    kernels = [*ATTENTION_KERNELS, SDPBackend.CUDNN_ATTENTION] if few_shapes else ATTENTION_KERNELS
    with torch.autocast(device.type, torch.bfloat16, uses_bf16(device, precision)), sdpa_kernel(kernels):
        yield
