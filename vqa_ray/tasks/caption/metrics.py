"""BLEU-1 to 4, ROUGE-L and CIDEr-D, as the COCO caption evaluation defines them."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import csr_array

from vqa_ray.tasks.caption.ngrams import ORDERS, ngram_counts
from vqa_ray.tasks.words import terms

ROUGE_BETA = 1.2
CIDER_SIGMA = 6.0

Figures = NDArray[np.float64]


class CaptionScorer:
    """Scores one caption for each clip. CIDEr's document frequencies come from these references."""

    def __init__(self, references: Sequence[Sequence[str]]) -> None:
        self.references = [terms(caption) for clip in references for caption in clip]
        self.sizes = np.array([len(clip) for clip in references])
        self.starts = self.sizes.cumsum() - self.sizes
        self.owners = np.repeat(np.arange(len(references)), self.sizes)
        self.lengths = np.array([len(reference) for reference in self.references])

    def statistics(self, predictions: Sequence[str]) -> Figures:
        captions = [terms(caption) for caption in predictions]
        lengths = np.array([len(caption) for caption in captions])
        gaps = self.lengths - lengths[self.owners]
        matches, similarity = [], np.zeros(len(self.references))
        for counts in ngram_counts(captions + self.references):
            ours, theirs = counts[: len(captions)], counts[len(captions) :]
            most = self._most_in_a_reference(theirs)
            matches.append(ours.minimum(most).sum(1))
            similarity += self._clipped_cosine(ours, theirs, most) / ORDERS
        similarity *= np.exp(-(gaps**2) / (2 * CIDER_SIGMA**2))
        cider = 10 * np.add.reduceat(similarity, self.starts) / self.sizes
        closest = self.lengths[np.lexsort((self.lengths, abs(gaps), self.owners))[self.starts]]
        guesses = [np.maximum(lengths - order, 0) for order in range(ORDERS)]
        return np.column_stack([np.ones(len(captions)), cider, self._rouge(captions), closest, *matches, *guesses])

    def scores(self, totals: Figures) -> dict[str, Figures]:
        clips, cider, rouge, reference_length, *counts = np.moveaxis(totals, -1, 0)
        matches, guesses = np.array(counts[:ORDERS]), np.maximum(counts[ORDERS:], 1)
        precisions = np.cumprod(matches / guesses, 0)
        brevity = np.exp(np.minimum(0, 1 - reference_length / guesses[0]))
        bleu = {f"bleu{n}": brevity * precisions[n - 1] ** (1 / n) for n in range(1, ORDERS + 1)}
        return {"cider": cider / clips, **bleu, "rouge_l": rouge / clips}

    def _most_in_a_reference(self, counts: csr_array) -> csr_array:
        """The highest count [clips, n-grams] in any one of a clip's references."""
        entries = counts.tocoo()
        places, place = np.unique(self.owners[entries.row] * counts.shape[1] + entries.col, return_inverse=True)
        most = np.zeros(len(places))
        np.maximum.at(most, place, entries.data)
        return csr_array((most, np.divmod(places, counts.shape[1])), shape=(len(self.sizes), counts.shape[1]))

    def _clipped_cosine(self, ours: csr_array, theirs: csr_array, most: csr_array) -> Figures:
        """Each reference's TF-IDF similarity to its clip's caption, in which repeats earn nothing."""
        frequency = np.bincount(most.indices, minlength=most.shape[1])
        weights = np.log(len(self.sizes) / np.maximum(frequency, 1)) ** 2
        overlap = ours[self.owners].minimum(theirs).multiply(theirs) @ weights
        norms = np.sqrt((ours.power(2) @ weights)[self.owners] * (theirs.power(2) @ weights))
        return overlap / np.where(norms > 0, norms, 1)

    def _rouge(self, captions: list[list[str]]) -> Figures:
        common = np.array(
            [
                length
                for caption, start, size in zip(captions, self.starts, self.sizes, strict=True)
                for length in common_subsequences(caption, self.references[start : start + size])
            ]
        )
        precision = np.maximum.reduceat(common, self.starts) / [len(caption) or 1 for caption in captions]
        recall = np.maximum.reduceat(common / np.maximum(self.lengths, 1), self.starts)
        return (1 + ROUGE_BETA**2) * precision * recall / np.maximum(recall + ROUGE_BETA**2 * precision, 1e-12)


def common_subsequences(caption: list[str], references: list[list[str]]) -> list[int]:
    """The length of the longest common subsequence with each reference, with a bit for each word."""
    places: dict[str, int] = {}
    for place, word in enumerate(caption):
        places[word] = places.get(word, 0) | 1 << place
    everywhere = (1 << len(caption)) - 1
    lengths = []
    for reference in references:
        unmatched = everywhere
        for word in reference:
            if matched := unmatched & places.get(word, 0):
                unmatched = (unmatched + matched) | (unmatched - matched)
        lengths.append(len(caption) - (unmatched & everywhere).bit_count())
    return lengths


def caption_scorer(examples: pa.Table, data_format: str) -> CaptionScorer:
    return CaptionScorer(examples["references"].to_pylist())
