"""What a two-tower encoder knows of the training words and captions: how well each suits a clip."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import layer_norm, normalize
from torch.nn.utils.rnn import pad_sequence

from vqa_ray.config import ImageFeatures
from vqa_ray.tasks.caption.consensus import Vote
from vqa_ray.tasks.caption.vocabulary import END, until_end
from vqa_ray.tasks.phrases import Constants, centred, summary_places

NEIGHBOURS = 256
NEIGHBOUR_TEMPERATURE = 0.05


class Grounding(Constants):
    summaries: Tensor
    """Which of a clip's tokens are its frames' summaries."""
    centre: Tensor
    """The mean clip [width]."""
    words: Tensor
    """[vocabulary, width]"""
    captions: Tensor
    """[captions, width]"""
    caption_tokens: Tensor
    """[captions, length], each followed by at least one end token."""

    @classmethod
    def fit(
        cls, settings: ImageFeatures, clips: Tensor, words: Tensor, captions: Tensor, tokens: Sequence[Sequence[int]]
    ) -> Self:
        """From training `clips`, the `token_meanings` as `words`, and the features and `tokens` of `captions`."""
        summaries = summary_places(settings, clips.shape[1])
        return cls(
            summaries=summaries,
            centre=_direction(clips[:, summaries]).mean(0),
            words=words,
            captions=centred(captions),
            caption_tokens=pad_sequence([torch.tensor([*ids, END], dtype=torch.int32) for ids in tokens], True, END),
        )

    def stored(self) -> dict[str, Tensor]:
        tensors = dict(self.named_buffers())
        return tensors | {name: tensors[name].half() for name in ("words", "captions")}

    def word_matches(self, features: Tensor) -> Tensor:
        """Standard scores [clips, vocabulary] of how well each word suits `features` [clips, tokens, width]."""
        matches = _direction(features[:, self.summaries]) @ self.words.T
        return layer_norm(matches, matches.shape[1:], eps=1e-12)

    def nearest_captions(self, features: Tensor) -> list[list[Vote]]:
        """The training captions that suit each clip best, with weights that add up to 1."""
        # Centred, or the same few captions would be near every clip.
        clips = normalize(_direction(features[:, self.summaries]) - self.centre)
        closeness, rows = (clips @ self.captions.T).topk(min(NEIGHBOURS, len(self.captions)))
        weights = (closeness / NEIGHBOUR_TEMPERATURE).softmax(1)
        return [
            [(until_end(tokens), weight) for tokens, weight in zip(*clip, strict=True)]
            for clip in zip(self.caption_tokens[rows].tolist(), weights.tolist(), strict=True)
        ]


def token_meanings(words: Tensor, spelt: Sequence[Sequence[int]], tokens: int) -> Tensor:
    """For each token, the mean direction of the `words` [words, width] that are `spelt` with it, or zeros.

    The text tower would make nothing of a BPE piece by itself.
    """
    owners, pieces = torch.tensor([(word, piece) for word, ids in enumerate(spelt) for piece in ids]).T
    sums = torch.zeros(tokens, words.shape[1]).index_add_(0, pieces, centred(words).float()[owners])
    return normalize(sums).half()


def _direction(summaries: Tensor) -> Tensor:
    return normalize(summaries.float(), dim=2).mean(1)
