"""A transformer decoder over frozen features."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from vqa_ray.tasks.caption.settings import CaptionSettings
from vqa_ray.tasks.layers import Dropout, KeyValues, Layer, Memory
from vqa_ray.tasks.packing import Packing, Rows


class Captioner(nn.Module):
    def __init__(self, settings: CaptionSettings, vocabulary: int, tokens: int, feature_width: int) -> None:
        super().__init__()
        width = settings.width
        self.memory = Memory(settings, tokens, feature_width)
        self.words = nn.Parameter(torch.randn(vocabulary, width) * width**-0.5)
        self.positions = nn.Parameter(torch.randn(settings.max_words + 1, width) * width**-0.5)
        self.dropout = Dropout(settings.dropout)
        self.layers = cast(list[Layer], nn.ModuleList(Layer(settings) for _ in range(settings.layers)))
        self.norm = nn.LayerNorm(width)
        self.bias = nn.Parameter(torch.zeros(vocabulary))

    def project_memory(self, features: Tensor) -> list[KeyValues]:
        """Each layer's keys and values for `features` [clips, tokens, feature width]."""
        memory = self.memory(features)
        return [layer.project_memory(memory) for layer in self.layers]

    def forward(self, features: Tensor, words: Tensor, packing: Packing) -> Tensor:
        """Logits [tokens, vocabulary] of the word after each of the packed `words` [tokens]."""
        hidden = self.dropout(self.embed(words, packing.positions))
        for layer, memory in zip(self.layers, self.project_memory(features), strict=True):
            hidden = layer(hidden, packing, memory)
        return self.logits(hidden)

    def step(
        self, words: Tensor, by_clip: Rows, cache: list[KeyValues], memory: list[KeyValues]
    ) -> tuple[Tensor, list[KeyValues]]:
        """Logits [captions, vocabulary] after `words` [captions], given the `cache` of the words before."""
        position = cache[0][0].shape[2] if cache else 0
        hidden = self.embed(words, torch.full_like(words, position))
        grown = []
        for index, layer in enumerate(self.layers):
            hidden, past = layer.step(hidden, by_clip, cache[index] if cache else None, memory[index])
            grown.append(past)
        return self.logits(hidden), grown

    def embed(self, words: Tensor, positions: Tensor) -> Tensor:
        return torch.embedding(self.words, words) + torch.embedding(self.positions, positions)

    def logits(self, hidden: Tensor) -> Tensor:
        return linear(self.norm(hidden), self.words, self.bias)
