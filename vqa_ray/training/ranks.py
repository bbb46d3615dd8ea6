"""This process's part in data-parallel training. Alone, it is rank 0 of 1."""

from typing import Any

import numpy as np
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from vqa_ray.devices import device_of
from vqa_ray.features.inputs import Indices


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def share(rows: Indices) -> Indices:
    """This rank's run of `rows`, which may be empty. The ranks' runs, in order, make up the whole."""
    return np.array_split(rows, count())[rank()]


def gather[T](value: T) -> list[T]:
    """Every rank's `value`. It returns only when all have called it."""
    if count() == 1:
        return [value]
    values: list[Any] = [None] * count()
    dist.all_gather_object(values, value)
    return values


def replicate(model: nn.Module) -> nn.Module:
    """`model`, with its gradients averaged over the ranks."""
    if count() == 1:
        return model
    # Else DDP regroups its gradients after the first step, so a resumed run would round that step's sums otherwise.
    steady = device_of(model).type == "cpu"
    return DistributedDataParallel(
        model, broadcast_buffers=False, gradient_as_bucket_view=True, find_unused_parameters=steady
    )
