"""From features to captions, by the job's method."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vqa_ray.tasks.caption.beams import beam_search
from vqa_ray.tasks.caption.consensus import rank
from vqa_ray.tasks.caption.model import Captioner
from vqa_ray.tasks.caption.sampling import own_uniforms, sample
from vqa_ray.tasks.caption.settings import Decode
from vqa_ray.tasks.caption.vocabulary import Caption

DRAFTS_AT_ONCE = {"cpu": 1024, "cuda": 32768}
# The jury stands for what people would write, so it is drawn as varied as they are, and apart from the candidates.
JURY = {"temperature": 1.0, "top_k": 256, "top_p": 1.0}


def decode(model: Captioner, features: Tensor, settings: Decode, rarity: NDArray[np.float32]) -> list[list[Caption]]:
    """Up to `n_best` captions, best first, for each clip of `features` [clips, tokens, width]."""
    captions = []
    for clips in features.split(max(1, DRAFTS_AT_ONCE[features.device.type] // settings.drafts)):
        if settings.method == "greedy":
            unused = torch.zeros(len(clips), 1, model.max_tokens)
            captions += sample(model, clips, settings.model_copy(update={"top_k": 1}), unused)
        elif settings.method == "beam":
            captions += beam_search(model, clips, settings)
        elif settings.method == "sample":
            contents = (clip.tobytes() for clip in clips.cpu().numpy())
            captions += sample(model, clips, settings, own_uniforms(model, contents, settings.n_best, settings.seed))
        else:
            captions += _consensus(model, clips, settings, rarity)
    return [clip[: settings.n_best] for clip in captions]


def _consensus(model: Captioner, clips: Tensor, settings: Decode, rarity: NDArray[np.float32]) -> list[list[Caption]]:
    rng = np.random.default_rng(settings.seed)

    def draw(count: int, how: Decode) -> list[list[Caption]]:
        # The same for every clip, so that rounding in its features seldom changes its caption; and evenly spread.
        spread = np.broadcast_to((np.arange(count, dtype=np.float32)[:, None] + 0.5) / count, (count, model.max_tokens))
        return sample(model, clips, how, torch.from_numpy(rng.permuted(spread, axis=0)).expand(len(clips), -1, -1))

    candidates = draw(settings.samples, settings)
    juries = draw(settings.samples // 2, settings.model_copy(update=JURY))
    votes = [[(juror, 1 / len(jury)) for juror in jury] for jury in juries]
    if model.grounding:
        votes = [own + found for own, found in zip(votes, model.grounding.nearest_captions(clips), strict=True)]
    return [rank(*ballot, rarity) for ballot in zip(candidates, votes, strict=True)]
