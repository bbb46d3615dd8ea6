"""A question's tokens attend to an image's, and their mean picks an answer."""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from vqa_ray.config import Transformer
from vqa_ray.tasks.layers import Dropout, Layer, Memory
from vqa_ray.tasks.packing import Packing, Rows
from vqa_ray.tasks.vqa.attention.grounding import Grounding
from vqa_ray.tasks.vqa.settings import AttentionSettings


class Member(nn.Module):
    def __init__(
        self, settings: Transformer, answers: int, media: tuple[int, int], question: int, meaning: int
    ) -> None:
        """`question` and `meaning` are the widths of a question's tokens and of the text tower's vectors, if any."""
        super().__init__()
        width = settings.width
        self.memory = Memory(settings, *media)
        self.question = nn.Sequential(nn.LayerNorm(question), nn.Linear(question, width), Dropout(settings.dropout))
        self.layers = cast(list[Layer], nn.ModuleList(Layer(settings) for _ in range(settings.layers)))
        self.norm = nn.Sequential(nn.LayerNorm(width), Dropout(settings.dropout))
        self.answers = nn.Linear(width, answers)
        if meaning:
            self.meanings = nn.Parameter(0.7 * torch.randn(meaning, width) * width**-0.5)
            self.gates = nn.Parameter(0.02 * torch.randn(width, 2))

    def forward(
        self, images: Tensor, questions: Tensor, packing: Packing, visible: Tensor, mean: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """A state [questions, width] for each, and the last layer's attention [questions, tokens of an image]."""
        memory, hidden = self.memory(images), self.question(questions.float()).float()
        *layers, last = self.layers
        for layer in layers:
            hidden = layer(hidden, packing, visible, layer.project_memory(memory))
        hidden, projected = last.read_text(hidden, packing.by_fit, visible), last.project_memory(memory)
        attention = last.attention(hidden, packing.by_media, projected)
        hidden = last.read_media(hidden, packing.by_media, projected)
        return self.norm(mean(hidden)), mean(attention)


class Answerer(nn.Module):
    """Several members, each trained as if it were alone."""

    def __init__(
        self,
        settings: AttentionSettings,
        answers: int,
        media: tuple[int, int],
        question: int,
        grounding: Grounding | None,
    ) -> None:
        super().__init__()
        self.grounding = grounding
        meaning = grounding.answers.shape[1] if grounding else 0
        members = (Member(settings, answers, media, question, meaning) for _ in range(settings.members))
        self.members = cast(list[Member], nn.ModuleList(members))

    def forward(self, images: Tensor, questions: Tensor, packing: Packing, by_image: Rows) -> tuple[Tensor, Tensor]:
        """The members' mean log-probabilities [questions, answers] and attention [questions, tokens].

        `images` are [images, tokens, width], and `questions` are packed [tokens, width].
        """
        matches = self.grounding.matches(images) if self.grounding else None
        visible, mean = packing.visible(), packing.averager(len(by_image.slots))
        logs, attentions = [], []
        for member in self.members:
            state, attention = member(images, questions, packing, visible, mean)
            logits = member.answers(state)
            if self.grounding and matches:
                # Mostly the text tower's meaning, so that a rare answer behaves as its common kin do.
                logits = logits / 2 + linear(state @ member.meanings.T, self.grounding.answers)
                # The gates learn which questions are answered by what the whole image shows, or the place looked at.
                whole, place = (state @ member.gates).chunk(2, 1)
                logits = logits + whole * matches.whole[by_image.owners] + place * matches.under(attention, by_image)
            logs.append(logits.log_softmax(1, torch.float32))
            attentions.append(attention)
        return torch.stack(logs).mean(0), torch.stack(attentions).mean(0)
