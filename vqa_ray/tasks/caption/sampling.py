"""Sampling, of which greedy decoding is the case with one word to choose from."""

from collections.abc import Iterable
from zlib import crc32

import numpy as np
import torch
from torch import Tensor

from vqa_ray.tasks.caption.drafts import Drafts
from vqa_ray.tasks.caption.model import Captioner
from vqa_ray.tasks.caption.settings import Decode
from vqa_ray.tasks.caption.vocabulary import END, Caption, until_end


def sample(model: Captioner, features: Tensor, settings: Decode, uniforms: Tensor) -> list[list[Caption]]:
    """For each clip of `features`, the caption that each row of its `uniforms` [clips, draws, words] picks."""
    drafts, draws = Drafts(model, features, settings), uniforms.shape[1]
    uniforms = uniforms.flatten(0, 1).to(features.device)
    captions = torch.full((len(uniforms), model.max_tokens + 1), END, device=features.device)
    running = torch.arange(len(uniforms), device=features.device)
    followed = running // draws  # Draws that agree so far share one draft.
    for position in range(model.max_tokens):
        scores = drafts.next_scores()
        top, words = scores.topk(min(settings.top_k, vocabulary := scores.shape[1]))
        cumulative = _cumulative(top, settings)[followed]
        picks = torch.searchsorted(cumulative, uniforms[running, position, None] * cumulative[:, -1:])
        captions[running, position] = chosen = words[followed, picks[:, 0]]
        if not len(going := (chosen != END).nonzero()[:, 0]):
            break
        running = running[going]
        branches, followed = (followed * vocabulary + chosen)[going].unique(return_inverse=True)
        drafts.extend(branches // vocabulary, branches % vocabulary)
    return [list(map(until_end, clip)) for clip in captions.unflatten(0, (-1, draws)).tolist()]


def own_uniforms(model: Captioner, contents: Iterable[bytes], draws: int, seed: int) -> Tensor:
    """Random numbers that differ from clip to clip, and follow from its content and the `seed` alone."""
    generators = (np.random.default_rng([seed, crc32(content)]) for content in contents)
    return torch.from_numpy(np.stack([rng.random((draws, model.max_tokens), np.float32) for rng in generators]))


def _cumulative(top: Tensor, settings: Decode) -> Tensor:
    """The running sum of the probabilities of the descending `top` scores, which stops once it reaches `top_p`."""
    probabilities = (top / settings.temperature).softmax(1)
    cumulative = probabilities.cumsum(1)
    return (
        cumulative if settings.top_p == 1 else (probabilities * (cumulative - probabilities < settings.top_p)).cumsum(1)
    )
