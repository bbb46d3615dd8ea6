"""What CCA sees of an item, side by side: its features, its tags' vectors, its cluster and its labels."""

from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vqa_ray.errors import UserError
from vqa_ray.features.stored import sampled
from vqa_ray.tasks.tags.moments import Floats, Moments
from vqa_ray.tasks.tags.settings import TagsJob
from vqa_ray.tasks.tags.vocabulary import Vocabulary

NAMES = "media", "words", "clusters", "labels"
CLUSTERED_ITEMS = 5000
MAX_LABELS = 1024


@dataclass(frozen=True)
class Views:
    """All is fitted on the annotations, so that one pass over the features gives every view's moments."""

    centroids: Floats
    """Of the items' mean word vectors [clusters, width]."""
    labels: dict[str, float]
    """The share of the labelled items that has each."""

    @classmethod
    def fit(cls, job: TagsJob, vocabulary: Vocabulary, examples: pa.Table) -> Self:
        wanted, words = set(job.space.third_view), vocabulary.words.astype(np.float64)
        labels = _label_shares(examples["labels"]) if "labels" in wanted else {}
        if wanted == {"labels"} and not labels:
            raise UserError("space.third_view=labels, but no labels column or instances file has a training file")
        if "clusters" not in wanted:
            return cls(words[:0], labels)
        from sklearn.cluster import KMeans

        weights = vocabulary.weights(sampled(examples, CLUSTERED_ITEMS)["references"], job.tags)
        means = np.unique(weights[weights.sum(1) > 0] @ words, axis=0)
        if len(means) <= job.space.clusters:
            return cls(means, labels)
        return cls(KMeans(job.space.clusters, random_state=job.seed).fit(means).cluster_centers_, labels)

    def columns(self, width: int) -> dict[str, slice]:
        """Where each view lies in moments of that `width`."""
        clusters, words = self.centroids.shape
        widths = width - words - clusters - len(self.labels), words, clusters, len(self.labels)
        return {name: slice(*ends) for name, ends in zip(NAMES, pairwise([0, *accumulate(widths)]), strict=True)}

    def moments(self, job: TagsJob, vocabulary: Vocabulary, examples: pa.Table, media: np.ndarray) -> Moments:
        """Those of every pair of an item and one of its tags, each item having a weight of 1 in all."""
        weights = vocabulary.weights(examples["references"], job.tags)
        rows = np.flatnonzero(weights.sum(1))
        weights, words = weights[rows], vocabulary.words.astype(np.float64)
        means = weights @ words
        views = media[rows], means, self._clusters(means), self._labels(examples["labels"].take(rows))
        moments = Moments.of(np.concatenate(views, 1, dtype=np.float64))
        # Only the words vary within an item, so only their scatter differs from that of the items' means.
        own = self.columns(len(moments.mean))["words"]
        spread = (words - moments.mean[own]) * np.sqrt(weights.sum(0))[:, None]
        moments.scatter[own, own] = spread.T @ spread
        return moments

    def _clusters(self, means: Floats) -> Floats:
        distances = (self.centroids**2).sum(1) - 2 * means @ self.centroids.T
        return np.eye(len(self.centroids))[distances.argmin(1)] if len(self.centroids) else distances

    def _labels(self, labels: pa.ChunkedArray) -> Floats:
        """An item whose labels are unknown has the mean ones, which say nothing."""
        held = memberships(labels, list(self.labels)).astype(np.float64)
        held[labels.is_null().to_numpy()] = list(self.labels.values())
        return held


def memberships(labels: pa.ChunkedArray, names: list[str]) -> np.ndarray:
    """Whether each item has each of `names` [items, names]."""
    lists = labels.combine_chunks()
    places = pc.index_in(lists.flatten(), pa.array(names, pa.string())).fill_null(-1).to_numpy()
    held = np.zeros((len(lists), len(names)), bool)
    held[pc.list_parent_indices(lists).to_numpy()[places >= 0], places[places >= 0]] = True
    return held


def _label_shares(labels: pa.ChunkedArray) -> dict[str, float]:
    counted = sorted((-row["counts"], row["values"]) for row in pc.list_flatten(labels).value_counts().to_pylist())
    return {name: -count / (len(labels) - labels.null_count) for count, name in counted[:MAX_LABELS]}
