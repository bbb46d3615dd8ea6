"""Label-smoothed cross-entropy that makes one buffer the size of the logits, where torch's makes five."""

from typing import Any

import torch
from torch import Tensor


class SmoothedCrossEntropy(torch.autograd.Function):
    """The summed loss of `logits` [tokens, vocabulary] on `targets` [tokens]."""

    @staticmethod
    def forward(context: Any, logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        log_probabilities = logits.log_softmax(1, dtype=torch.float32)
        context.saved = log_probabilities, targets, smoothing
        right = log_probabilities.gather(1, targets[:, None]).sum()
        return -(1 - smoothing) * right - smoothing * log_probabilities.sum() / logits.shape[1]

    @staticmethod
    def backward(context: Any, scale: Tensor) -> tuple[Tensor, None, None]:
        log_probabilities, targets, smoothing = context.saved
        del context.saved  # It is overwritten here, so a second backward pass must fail.
        gradient = log_probabilities.exp_().sub_(smoothing / log_probabilities.shape[1])
        gradient[torch.arange(len(targets), device=targets.device), targets] -= 1 - smoothing
        return gradient.mul_(scale), None, None
