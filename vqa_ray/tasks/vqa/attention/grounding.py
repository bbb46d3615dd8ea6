"""What a two-tower encoder knows of the training answers: how well each suits an image, or a part of one."""

from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from vqa_ray.config import ImageFeatures
from vqa_ray.tasks.phrases import Constants, centred, places_in_frame

SAMPLED_IMAGES = 200


class Grounding(Constants):
    answers: Tensor
    """[answers, width]"""
    summaries: Tensor
    """Weights [tokens] that average an image's summaries."""
    scale: Tensor
    """Brings the matches of a token to a standard deviation of 1."""

    @classmethod
    def fit(cls, settings: ImageFeatures, images: Tensor, answers: Tensor) -> Self:
        """From training `images` [images, tokens, width], and the text tower's features of the `answers`."""
        answers, summaries = centred(answers).float(), places_in_frame(settings, images.shape[1]) == 0
        matches = normalize(images[:SAMPLED_IMAGES, :, -answers.shape[1] :].float(), dim=2) @ answers.T
        spread = matches.std(2, correction=0).mean().clamp(min=0.005)
        return cls(answers=answers, summaries=summaries / summaries.sum(), scale=torch.reciprocal(spread))
