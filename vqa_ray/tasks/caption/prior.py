"""The best guess that ignores the media: one caption for every clip."""

from collections.abc import Sequence

import numpy as np

from vqa_ray.tasks.caption.metrics import CaptionScorer
from vqa_ray.tasks.caption.ngrams import ngram_counts
from vqa_ray.tasks.scoring import score

SAMPLE_CLIPS = 500
SHORTLIST = 12


def best_constant_caption(references: Sequence[Sequence[str]]) -> str:
    """The training caption with the highest CIDEr over the training clips."""
    rows = np.random.default_rng(0).permutation(len(references))[:SAMPLE_CLIPS]
    sample = [references[row] for row in rows.tolist()]
    scorer = CaptionScorer(sample)
    # Scoring every caption is quadratic, so shortlist by the cosine to the mean reference, which is linear.
    closeness = np.zeros(len(scorer.references))
    for counts in ngram_counts(scorer.references):
        entries = counts.tocoo()
        grams = np.unique(scorer.owners[entries.row] * counts.shape[1] + entries.col) % counts.shape[1]
        frequency = np.bincount(grams, minlength=counts.shape[1])
        vectors = counts.multiply(np.log(len(sample) / np.maximum(frequency, 1)))
        vectors = vectors.multiply(1 / np.sqrt(vectors.power(2).sum(1) + 1e-12)[:, None]).tocsr()
        closeness += vectors @ vectors.sum(0)
    ranked = dict.fromkeys(" ".join(scorer.references[row]) for row in np.argsort(-closeness, kind="stable"))
    return max(list(ranked)[:SHORTLIST], key=lambda caption: score(scorer, [caption] * len(sample))["cider"])
