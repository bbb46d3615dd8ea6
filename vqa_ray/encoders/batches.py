"""Batches that shrink to what the GPU has room for, and travel to it while it works on the one before."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from vqa_ray.encoders import Tokens
from vqa_ray.errors import UserError


class Batches:
    def __init__(self, device: torch.device, budget: int) -> None:
        self.device, self.budget = device, budget
        """Of pixels or tokens at once. Running out of memory halves it for good."""
        self.copier = torch.cuda.Stream(device) if device.type == "cuda" else None

    def map(self, encode: Callable[[Tensor], Tensor], items: Sequence[np.ndarray], cost: int) -> Tokens:
        """What `encode` gives for all `items`, on the host. Each takes `cost` of the budget."""
        outputs, done = [], 0
        while done < len(items):
            batch = items[done : done + max(1, self.budget // cost)]
            try:
                outputs.append(encode(self._uploaded(batch)).half().to("cpu", non_blocking=bool(self.copier)))
                done += len(batch)
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise UserError("the GPU has no room for one input; free it, or use a smaller encoder") from None
                self.budget = len(batch) // 2 * cost
        if self.copier:  # The only wait: until here the host has run ahead of the GPU.
            torch.cuda.current_stream(self.device).synchronize()
        return np.concatenate([output.numpy() for output in outputs])

    def _uploaded(self, batch: Sequence[np.ndarray]) -> Tensor:
        dtype = getattr(torch, batch[0].dtype.name)
        staged = torch.empty(len(batch), *batch[0].shape, dtype=dtype, pin_memory=bool(self.copier))
        np.stack(batch, out=staged.numpy())
        if not self.copier:
            return staged
        with torch.cuda.stream(self.copier):
            uploaded = staged.to(self.device, non_blocking=True)
        (computing := torch.cuda.current_stream(self.device)).wait_stream(self.copier)
        uploaded.record_stream(computing)  # Or the next upload could take its memory while it is still read.
        return uploaded
