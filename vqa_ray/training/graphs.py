"""The forward and backward pass as one CUDA graph: a GPU runs these kernels sooner than Python launches them."""

from collections.abc import Callable
from math import ceil
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from vqa_ray.config import Precision
from vqa_ray.devices import autocast, device_of, sent
from vqa_ray.features.inputs import Indices
from vqa_ray.tasks.samples import Samples, Staged

SPARE, MULTIPLE = 1.1, 8
WARM_UPS = 3


class Graphed:
    """A graph has fixed shapes. Batches are padded to a little over the largest so far, and a larger one recaptures."""

    def __init__(self, model: nn.Module, samples: Samples, precision: Precision) -> None:
        assert isinstance(samples.loss, Staged)
        self.model, self.terms, self.staged, self.precision = model, samples.terms, samples.loss, precision
        self.sizes: dict[str, int] = {}
        self.replay: Callable[[], None] | None = None

    def __call__(self, batch: Indices) -> Tensor:
        """As `steps.backward` for one rank. The next call overwrites the loss and the gradients."""
        scale = torch.tensor(1 / self.terms[batch].sum(), dtype=torch.float32)
        inputs = sent((self.staged.lay_out(batch, self._room), scale), device_of(self.model))
        if self.replay:
            for fixed, given in zip(tree_leaves(self.inputs), tree_leaves(inputs), strict=True):
                if isinstance(fixed, Tensor):
                    fixed.copy_(given)
        else:
            self.inputs: Any = inputs
            self.replay = captured(self._backward)
        self.replay()
        for weight, gradient in self.gradients:
            weight.grad = gradient
        return self.loss

    def _room(self, name: str, needed: int) -> int:
        if needed > self.sizes.get(name, 0):
            self.sizes[name], self.replay = MULTIPLE * ceil(SPARE * needed / MULTIPLE), None
        return self.sizes[name]

    def _backward(self) -> None:
        laid_out, scale = self.inputs
        self.model.zero_grad()
        with autocast(scale.device, self.precision):
            loss = self.staged.loss(self.model, laid_out)
        (loss * scale).backward()
        self.loss, self.gradients = loss.detach(), [(weight, weight.grad) for weight in self.model.parameters()]


def captured(work: Callable[[], None]) -> Callable[[], None]:
    """What runs the kernels of `work` again, on the same memory."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(WARM_UPS):  # Libraries set themselves up in their first calls, which a graph cannot hold.
            work()
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        work()
    return graph.replay
