"""Greedy decoding with a key-value cache."""

import torch
from torch import Tensor

from vqa_ray.tasks.caption.model import Captioner
from vqa_ray.tasks.caption.vocabulary import END, START, UNKNOWN


def generate(model: Captioner, features: Tensor, max_words: int) -> list[list[int]]:
    """The likeliest word at each step, for each clip of `features` [clips, tokens, width]."""
    memory = model.project_memory(features)
    captions = torch.full((len(features), max_words + 1), END, device=features.device)
    running = torch.arange(len(features), device=features.device)
    words = torch.full_like(running, START)
    cache: list[tuple[Tensor, Tensor]] = []
    for position in range(max_words):
        logits, cache = model.step(words, cache, memory)
        logits[:, [UNKNOWN, START] if position else [UNKNOWN, START, END]] = -torch.inf
        words = logits.argmax(1)
        captions[running, position] = words
        going = (words != END).nonzero()[:, 0]
        if not len(going):
            break
        if len(going) < len(running):  # A finished caption costs nothing more.
            running, words = running[going], words[going]
            cache, memory = ([(keys[going], values[going]) for keys, values in pairs] for pairs in (cache, memory))
    return [caption[: caption.index(END)] for caption in captions.tolist()]
