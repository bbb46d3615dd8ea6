"""What a two-tower encoder knows of the training answers: how well each suits an image, or a part of one."""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from vqa_ray.config import ImageFeatures
from vqa_ray.tasks.packing import Rows
from vqa_ray.tasks.phrases import Constants, centred, summary_places

SAMPLED_IMAGES = 200


class Matches(NamedTuple):
    whole: Tensor
    """Of each answer with each image [images, answers]."""
    best: Tensor
    """With its best token [images, answers]."""
    odds: Tensor
    """exp(its match with each token - `best`) [images, tokens, answers]."""

    def under(self, attention: Tensor, by_image: Rows) -> Tensor:
        """[questions, answers] for `attention` [questions, tokens].

        The log of the mean odds: a mean of the matches would lose a small thing among the cells around it.
        """
        odds = by_image.pack(by_image.spread(attention) @ self.odds)
        return odds.float().clamp(min=1e-20).log() + self.best[by_image.owners]


class Grounding(Constants):
    answers: Tensor
    """[answers, width]"""
    summaries: Tensor
    """Which of an image's tokens are summaries."""
    scale: Tensor
    """Brings the matches of a token to a standard deviation of 1."""

    @classmethod
    def fit(cls, settings: ImageFeatures, images: Tensor, answers: Tensor) -> Self:
        """From training `images` [images, tokens, width], and the text tower's features of the `answers`."""
        answers, summaries = centred(answers).float(), summary_places(settings, images.shape[1])
        matches = normalize(images[:SAMPLED_IMAGES].float(), dim=2) @ answers.T
        spread = matches.std(2, correction=0).mean().clamp(min=0.005)
        return cls(answers=answers, summaries=summaries, scale=torch.reciprocal(spread))

    def matches(self, images: Tensor) -> Matches:
        matches = normalize(images.float(), dim=2) @ (self.scale * self.answers).T
        whole, best = matches[:, self.summaries].mean(1), matches.amax(1)
        return Matches(whole, best, matches.sub_(best[:, None]).exp_())
