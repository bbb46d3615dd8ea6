"""Label-smoothed cross-entropy that makes one buffer the size of the logits, where torch's makes five."""

from typing import Any

import torch
from torch import Tensor

from vqa_ray.tasks.caption.prefixes import Targets


class SmoothedCrossEntropy(torch.autograd.Function):
    """The summed loss of `logits` [tokens, vocabulary], each of which can have several `targets`."""

    @staticmethod
    def forward(context: Any, logits: Tensor, targets: Targets, smoothing: float) -> Tensor:
        logs, weights = logits.log_softmax(1, dtype=torch.float32), targets.weights
        places = targets.tokens * logs.shape[1] + targets.words
        counts = weights.new_zeros(len(logs)).index_add_(0, targets.tokens, weights)
        context.saved = logs, places, weights, counts, smoothing
        return -(1 - smoothing) * (logs.take(places) * weights).sum() - smoothing * (logs.mean(1) * counts).sum()

    @staticmethod
    def backward(context: Any, scale: Tensor) -> tuple[Tensor, None, None]:
        logs, places, weights, counts, smoothing = context.saved
        del context.saved  # It is overwritten here, so a second backward pass must fail.
        gradient = logs.exp_().sub_(smoothing / logs.shape[1]).mul_((scale * counts)[:, None])
        gradient.view(-1).index_add_(0, places, scale * weights, alpha=smoothing - 1)
        return gradient, None, None
