"""Generation with a key-value cache."""

from collections.abc import Callable

import torch
from torch import Tensor

from vqa_ray.tasks.caption.model import Captioner
from vqa_ray.tasks.caption.settings import Decode
from vqa_ray.tasks.caption.vocabulary import END, START, UNKNOWN
from vqa_ray.tasks.layers import KeyValues
from vqa_ray.tasks.packing import Rows

Choose = Callable[[Tensor, int, Tensor], Tensor]
"""Picks words from logits [captions, vocabulary], given their position and which of its clip's captions each is."""


def likeliest(logits: Tensor, position: int, draws: Tensor) -> Tensor:
    return logits.argmax(1)


def sampler(settings: Decode, max_words: int, device: torch.device) -> Choose:
    """Top-k sampling. Every clip gets the same random numbers, so that its captions depend on it alone."""
    uniform = torch.rand(max_words, settings.samples, generator=torch.Generator().manual_seed(0)).to(device)

    def sample(logits: Tensor, position: int, draws: Tensor) -> Tensor:
        top, words = logits.topk(min(settings.top_k, logits.shape[1]))
        cumulative = (top / settings.temperature).softmax(1).cumsum(1)
        return words.gather(1, torch.searchsorted(cumulative, uniform[position, draws, None] * cumulative[:, -1:]))[
            :, 0
        ]

    return sample


def generate(
    model: Captioner, features: Tensor, max_words: int, choose: Choose = likeliest, each: int = 1
) -> list[list[int]]:
    """`each` captions for each clip of `features` [clips, tokens, width], a clip's captions together."""
    memory = model.project_memory(features)
    captions = torch.full((len(features) * each, max_words + 1), END, device=features.device)
    running = torch.arange(len(captions), device=features.device)
    words = torch.full_like(running, START)
    cache: list[KeyValues] = []
    for position in range(max_words):
        logits, cache = model.step(words, Rows(running, len(features), each), cache, memory)
        logits[:, [UNKNOWN, START] if position else [UNKNOWN, START, END]] = -torch.inf
        words = choose(logits, position, running % each)
        captions[running, position] = words
        going = (words != END).nonzero()[:, 0]
        if not len(going):
            break
        if len(going) < len(running):  # A finished caption leaves the batch.
            running, words = running[going], words[going]
            cache = [(keys[going], values[going]) for keys, values in cache]
    return [caption[: caption.index(END)] for caption in captions.tolist()]
