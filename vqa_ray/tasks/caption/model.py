"""A transformer decoder over frozen features."""

from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from vqa_ray.tasks.caption.grounding import Grounding
from vqa_ray.tasks.caption.prefixes import Prefixes
from vqa_ray.tasks.caption.settings import CaptionSettings
from vqa_ray.tasks.layers import Dropout, KeyValues, Layer, Memory, linear
from vqa_ray.tasks.packing import Rows


class Context(NamedTuple):
    """What is worked out once for a batch of clips."""

    words: Tensor
    """The embeddings [vocabulary, width]."""
    tokens: Tensor
    """The clips' features at the model's width [clips, tokens, width]."""
    projected: list[KeyValues]
    """Each layer's keys and values for those, or nothing."""
    matches: Tensor | None
    """How well each word suits each clip [clips, vocabulary]."""

    def memory(self, layer: int) -> KeyValues | Tensor:
        return self.projected[layer] if self.projected else self.tokens


class Captioner(nn.Module):
    positions: Tensor

    def __init__(
        self, settings: CaptionSettings, opens_a_word: list[bool], shape: tuple[int, int], grounding: Grounding | None
    ) -> None:
        super().__init__()
        width, places, vocabulary = settings.width, settings.max_tokens + 1, len(opens_a_word)
        self.opens_a_word = nn.Buffer(torch.tensor(opens_a_word), persistent=False)
        self.max_tokens = settings.max_tokens
        self.memory = Memory(settings, *shape)
        self.output: nn.Parameter | None
        if settings.tied_output:
            self.words, self.output = nn.Parameter(torch.randn(vocabulary, width) * width**-0.5), None
        else:
            self.words = nn.Parameter(torch.empty(vocabulary, width).uniform_(-0.1, 0.1))
            self.output = nn.Parameter(torch.empty(vocabulary, width).uniform_(-0.1, 0.1))
        if settings.positions == "learned":
            self.scale, self.positions = 1.0, nn.Parameter(torch.randn(places, width) * width**-0.5)
        else:  # Sinusoids would drown words of the usual size.
            self.scale, self.positions = width**0.5, nn.Buffer(sinusoids(places, width), persistent=False)
        self.dropout = Dropout(settings.dropout)
        self.layers = cast(list[Layer], nn.ModuleList(Layer(settings) for _ in range(settings.layers)))
        self.norm = nn.LayerNorm(width) if settings.norm == "pre" else nn.Identity()
        self.bias = nn.Parameter(torch.zeros(vocabulary))
        self.grounding = grounding
        if grounding:
            self.gate = nn.Parameter(0.02 * torch.randn(width, 1))
            self.meanings = nn.Parameter(0.7 * torch.randn(grounding.words.shape[1], width) * width**-0.5)
            self.words.data /= 2

    def read(self, features: Tensor, project: bool = True) -> Context:
        """Reads `features` [clips, tokens, feature width]. To `project` them pays if enough words will attend."""
        content, positions = self.memory.content(features), self.memory.positions
        tokens = content + positions
        # If only the positions learn, their gradient apart takes one clip's work, and not every clip's.
        parts = (content, positions) if torch.is_grad_enabled() and not content.requires_grad else (tokens, None)
        projected = [layer.project_memory(*parts) for layer in self.layers] if project else []
        if not self.grounding:
            return Context(self.words, tokens, projected, None)
        # Mostly the text tower's meaning, so that a rare word behaves as its common kin do.
        words = self.words / 2 + self.grounding.words @ self.meanings
        return Context(words, tokens, projected, self.grounding.word_matches(features))

    def forward(self, features: Tensor, prefixes: Prefixes) -> Tensor:
        """Logits [tokens, vocabulary] of the word after each of the `prefixes`."""
        context, packing = self.read(features), prefixes.packing
        hidden = self.dropout(self.embed(prefixes.words, prefixes.positions, context))
        visible = packing.visible().tril()
        for index, layer in enumerate(self.layers):
            hidden = layer(hidden, packing, visible, context.memory(index))
        return self.logits(hidden, packing.by_media.owners, context)

    def step(
        self, words: Tensor, by_clip: Rows, cache: list[KeyValues], context: Context
    ) -> tuple[Tensor, list[KeyValues]]:
        """Logits [captions, vocabulary] after `words` [captions], given the `cache` of the words before."""
        position = cache[0][0].shape[2] if cache else 0
        hidden = self.embed(words, torch.full_like(words, position), context)
        grown = []
        for index, layer in enumerate(self.layers):
            hidden, past = layer.step(hidden, by_clip, cache[index] if cache else None, context.memory(index))
            grown.append(past)
        return self.logits(hidden, by_clip.owners, context), grown

    def embed(self, words: Tensor, positions: Tensor, context: Context) -> Tensor:
        return torch.embedding(self.positions, positions).add(torch.embedding(context.words, words), alpha=self.scale)

    def logits(self, hidden: Tensor, clips: Tensor, context: Context) -> Tensor:
        """Logits [tokens, vocabulary] from the last `hidden` state of tokens about those `clips`."""
        hidden = self.norm(hidden)
        logits = linear(hidden, context.words if self.output is None else self.output, self.bias)
        if context.matches is None:
            return logits
        # The gate learns where in a sentence the picture decides the word, and that holds for rare words too.
        return logits.addcmul_(hidden @ self.gate, context.matches.to(logits.dtype)[clips])


def sinusoids(places: int, width: int) -> Tensor:
    angles = torch.arange(places)[:, None] * 10_000 ** (-torch.arange(0, width, 2) / width)
    return torch.stack([angles.sin(), angles.cos()], 2).flatten(1)[:, :width]
