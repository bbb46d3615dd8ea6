"""Beam search, on a batch of clips."""

import torch
from torch import Tensor

from vqa_ray.tasks.caption.drafts import Drafts
from vqa_ray.tasks.caption.model import Captioner
from vqa_ray.tasks.caption.settings import Decode
from vqa_ray.tasks.caption.vocabulary import END, Caption, until_end


def beam_search(model: Captioner, features: Tensor, settings: Decode) -> list[list[Caption]]:
    """Each clip's best captions, best first, by log-probability over length to the power of `length_penalty`."""
    drafts, beams, device = Drafts(model, features, settings), settings.beams, features.device
    best = torch.full((len(features), beams), -torch.inf, device=device)
    captions = torch.full((len(features), beams, model.max_tokens + 1), END, device=device)
    running = torch.arange(len(features), device=device)
    totals = torch.zeros(len(features), 1, device=device)
    for length in range(1, model.max_tokens + 1):
        scores = drafts.next_scores()
        vocabulary, each = scores.shape[1], totals.shape[1]
        scores = scores.add_(totals.view(-1, 1)).view(len(running), -1)
        totals, picks = scores.topk(min(2 * beams, scores.shape[1]))  # Enough remain if every beam ends here.
        parents = picks // vocabulary + each * torch.arange(len(running), device=device)[:, None]
        words, divisor = picks % vocabulary, length**settings.length_penalty
        ends = (words == END) | (length == model.max_tokens)

        ended = torch.full_like(captions[running, : totals.shape[1]], END)
        ended[..., :length] = torch.cat([drafts.words[parents[:, :beams], 1:], words[:, :beams, None]], 2)
        merits = torch.cat([best[running], (totals / divisor).where(ends, -torch.inf)[:, :beams]], 1)
        best[running], kept = merits.topk(beams)
        captions[running] = torch.cat([captions[running], ended], 1).take_along_dim(kept[..., None], 1)

        totals, kept = totals.where(~ends, -torch.inf).topk(min(beams, totals.shape[1]))
        # A clip leaves the batch when its best draft, at this length, is behind all of its finished captions.
        if not len(going := (totals[:, 0] / divisor > best[running, -1]).nonzero()[:, 0]):
            break
        running, totals = running[going], totals[going]
        drafts.extend(parents.gather(1, kept)[going].flatten(), words.gather(1, kept)[going].flatten())
    return [
        [until_end(row) for row, found in zip(*clip, strict=True) if found]
        for clip in zip(captions.tolist(), best.isfinite().tolist(), strict=True)
    ]
