"""One training step: a batch's gradients, and the update that they make."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from vqa_ray.config import GradientJob, Precision
from vqa_ray.devices import autocast, device_of
from vqa_ray.features.inputs import Indices
from vqa_ray.tasks.samples import Samples, Staged
from vqa_ray.training import ranks
from vqa_ray.training.graphs import Graphed
from vqa_ray.training.state import State

Backward = Callable[[Indices], Tensor]


def differentiator(job: GradientJob, model: nn.Module, samples: Samples) -> Backward:
    """`backward`, or its like as a CUDA graph. That cannot hold the hooks by which DDP averages gradients."""
    graphed = job.train.cuda_graphs and isinstance(samples.loss, Staged)
    if graphed and device_of(model).type == "cuda" and ranks.count() == 1:
        return Graphed(model, samples, job.precision)
    return partial(backward, ranks.replicate(model), samples, precision=job.precision)


def backward(replica: nn.Module, samples: Samples, batch: Indices, precision: Precision) -> Tensor:
    """Gives every rank the gradient of the mean loss over the whole `batch`. Returns this rank's summed loss."""
    rows = ranks.share(batch)
    with autocast(device_of(replica), precision):
        # A rank with no samples must still join the averaging of gradients.
        loss = samples.loss(replica, rows) if len(rows) else 0 * samples.loss(replica, batch[:1])
    # DDP divides by the number of ranks, but their shares hold unequal numbers of tokens.
    (loss * (ranks.count() / samples.terms[batch].sum())).backward()
    return loss.detach()


def step(state: State, learning_rate: float, average_weight: float, clip_norm: float = 1.0) -> None:
    """Applies the gradients, and moves the averaged weights `average_weight` of the way to the new ones."""
    if clip_norm:  # Fused Adam divides the gradients by this as it reads them, which spares a pass.
        gradients = [weight.grad for weight in state.model.parameters() if weight.grad is not None]
        norm = nn.utils.get_total_norm(gradients, foreach=True)
        state.optimizer.grad_scale = (norm / clip_norm).clamp(min=1)  # type: ignore[attr-defined]
    for group in state.optimizer.param_groups:
        group["lr"] = learning_rate
    state.optimizer.step()
    state.optimizer.zero_grad()
    if average_weight:
        with torch.no_grad():
            torch._foreach_lerp_([*state.average.parameters()], [*state.model.parameters()], average_weight)
