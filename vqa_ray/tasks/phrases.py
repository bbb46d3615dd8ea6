"""What the tasks share in using a two-tower encoder's text tower."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from vqa_ray.config import ImageFeatures


class Constants(nn.Module):
    """Tensors that follow a model to its device. Nothing here is trained, so it is no part of a checkpoint."""

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__()
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor.float() if tensor.is_floating_point() else tensor, persistent=False)


def centred(phrases: Tensor) -> Tensor:
    """Unit vectors, less what all phrases share, rounded as they are stored."""
    phrases = normalize(phrases.float())
    return normalize(phrases - phrases.mean(0)).half()


def places_in_frame(settings: ImageFeatures, tokens: int) -> Tensor:
    """For each of an image encoder's `tokens`, 0 if it is a frame's summary, or its cell of the grid from 1."""
    return torch.arange(tokens) * settings.period % (1 + settings.grid**2)


def summary_places(settings: ImageFeatures, tokens: int) -> Tensor:
    """Which of an image encoder's `tokens` are its frames' summaries."""
    return (places_in_frame(settings, tokens) == 0).nonzero()[:, 0]
