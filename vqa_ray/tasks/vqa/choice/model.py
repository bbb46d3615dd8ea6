"""A funnel of layers over the joined streams, whose output is matched to each choice."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from vqa_ray.config import Model
from vqa_ray.tasks.layers import BatchNorm, Dropout


class Chooser(nn.Module):
    def __init__(self, settings: Model, streams_width: int, choice_width: int, answers: int) -> None:
        super().__init__()
        widths = [streams_width, *(settings.width >> halvings for halvings in range(4))]
        # Its statistics come from training batches alone. The floor is for objects that those seldom hold.
        layers: list[nn.Module] = [BatchNorm(widths[0], eps=0.01, affine=False)]
        for inputs, outputs in pairwise(widths):
            layers += [nn.Linear(inputs, outputs), nn.ReLU(), Dropout(settings.dropout)]
        self.funnel = nn.Sequential(*layers[:-1])
        # A choice's text gives it a meaning even if training never saw it. The last place of each vector is a bias.
        self.meaning = nn.Sequential(nn.LayerNorm(choice_width), nn.Linear(choice_width, widths[-1] + 1))
        self.known = nn.Parameter(torch.zeros(1 + answers, widths[-1] + 1))

    def forward(self, streams: Tensor, choices: Tensor, known: Tensor, places: Tensor) -> Tensor:
        """Log-probabilities [questions, most choices] from the joined `streams` [questions, width].

        `choices` [choices, width] are distinct, and `known` [choices] counts from 1 among the training answers.
        `places` [questions, most choices] says which of them each question has, or -1.
        """
        hidden = nn.functional.pad(self.funnel(streams), (0, 1), value=1)
        vectors = self.meaning(choices.float()) + torch.embedding(self.known, known)
        logits = (hidden @ vectors.T).gather(1, places.clamp(min=0))
        return logits.where(places >= 0, -torch.inf).log_softmax(1, torch.float32)
