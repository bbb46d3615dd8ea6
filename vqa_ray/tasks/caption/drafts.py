"""Captions in the making, which every way of decoding extends a word at a time."""

import torch
from torch import Tensor

from vqa_ray.tasks.caption.model import Captioner
from vqa_ray.tasks.caption.settings import Decode
from vqa_ray.tasks.caption.vocabulary import END, START, UNKNOWN
from vqa_ray.tasks.layers import KeyValues
from vqa_ray.tasks.packing import Rows

# A caption's words cost about as much on an unprojected memory as projecting this many of its tokens does.
TOKENS_PER_CAPTION = 15


class Drafts:
    """They start as one empty caption for each clip, and stay in the order of their clips."""

    def __init__(self, model: Captioner, features: Tensor, settings: Decode) -> None:
        self.model, self.settings, self.count = model, settings, len(features)
        self.context = model.read(features, project=settings.drafts * TOKENS_PER_CAPTION > features.shape[1])
        self.owners = torch.arange(len(features), device=features.device)
        self.words = torch.full_like(self.owners, START)[:, None]
        self.cache: list[KeyValues] = []

    def next_scores(self) -> Tensor:
        """The log-probability [drafts, vocabulary] of each next word, less penalties. Call it once for each word."""
        logits, self.cache = self.model.step(
            self.words[:, -1], Rows.of_sorted(self.owners, self.count), self.cache, self.context
        )
        scores, written = logits.log_softmax(1), self.words[:, 1:]
        scores[:, [UNKNOWN, START] if written.numel() else [UNKNOWN, START, END]] = -torch.inf
        if self.settings.repetition_penalty > 1:
            scores.scatter_(1, written, scores.gather(1, written) * self.settings.repetition_penalty)
        if not self.settings.allow_loops:
            scores.scatter_(
                1, written.where(closes_a_loop(written, self.model.opens_a_word[written]), UNKNOWN), -torch.inf
            )
        return scores

    def extend(self, parents: Tensor, words: Tensor) -> None:
        """Replaces the drafts by each of `parents`, in their clips' order, with one more of `words`."""
        self.owners, self.words = self.owners[parents], torch.cat([self.words[parents], words[:, None]], 1)
        self.cache = [(keys.index_select(0, parents), values.index_select(0, parents)) for keys, values in self.cache]


def closes_a_loop(words: Tensor, opening: Tensor) -> Tensor:
    """Which `words` [captions, length] would, coming next, repeat a run of three, or double the last one or two.

    Pieces may double within a word, as in s-ing-ing, so a doubled run must start with one that is `opening` a word.
    """
    looping = torch.zeros_like(words, dtype=torch.bool)
    looping[:, -1:] = opening[:, -1:]
    if words.shape[1] >= 3:
        looping[:, -2] = (words[:, -3] == words[:, -1]) & opening[:, -1]
        looping[:, 2:] |= (words[:, :-2] == words[:, -2:-1]) & (words[:, 1:-1] == words[:, -1:])
    return looping
