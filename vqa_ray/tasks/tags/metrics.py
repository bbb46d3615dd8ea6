"""Precision and recall of an item's first five tags, and the precision of a search for each category."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from vqa_ray.datasets.examples import slug
from vqa_ray.tasks.tags.content import content_words
from vqa_ray.tasks.tags.moments import Floats
from vqa_ray.tasks.tags.views import memberships

TOP = 5


class Ranked(list[str]):
    """An item's tags, with how well it matches each of the `categories` of the examples that it is scored among."""

    def __init__(self, tags: Sequence[str], matches: NDArray[np.float32]) -> None:
        super().__init__(tags)
        self.matches = matches


class TagScorer:
    """Each score is a ratio of two sums over the items. With a `k`, it also scores the categories."""

    def __init__(self, examples: pa.Table, k: int | None = None) -> None:
        self.words = [set(content_words(" ".join(captions))) for captions in examples["references"].to_pylist()]
        self.categories = categories(examples) if k else []
        self.members = memberships(examples["labels"], self.categories)
        self.labelled = np.flatnonzero(examples["labels"].is_valid().to_numpy())
        self.k = k or 0

    def statistics(self, predictions: Sequence[Sequence[str]]) -> Floats:
        found = np.array([_found(tags, words) for tags, words in zip(predictions, self.words, strict=True)])
        sizes = np.array([len(words) for words in self.words])
        retrieved = np.zeros(self.members.shape)
        if self.categories:
            # Tags that come without matches, as the prior's do, rank all items alike.
            matches = np.array([getattr(tags, "matches", retrieved[0]) for tags in predictions])
            retrieved[self.labelled] = _among_first(matches[self.labelled], self.k)
        sums = found / TOP, found / sizes.clip(1), retrieved * self.members
        return np.column_stack([*sums, sizes > 0, sizes > 0, retrieved])

    def scores(self, totals: Floats) -> dict[str, Floats]:
        sums, counts = np.split(np.moveaxis(totals, -1, 0), 2)
        with np.errstate(invalid="ignore"):
            precision, recall, *each = sums / counts
            scores = {f"precision_at_{TOP}": precision, f"recall_at_{TOP}": recall}
            if self.categories:
                scores[name := f"category_precision_at_{self.k}"] = np.nansum(each, 0) / (counts[2:] > 0).sum(0)
                scores |= {f"{name}/{kind}": own for kind, own in zip(_kinds(self.categories), each, strict=True)}
        return scores


def tag_scorer(examples: pa.Table, data_format: str) -> TagScorer:
    return TagScorer(examples)


def categories(examples: pa.Table) -> list[str]:
    """Those that some of `examples` have."""
    return sorted(filter(slug, pc.list_flatten(examples["labels"]).unique().to_pylist()))


def _kinds(categories: Sequence[str]) -> Iterator[str]:
    """As parts of scores' names, in which C++ and C# need a number to differ."""
    uses = Counter[str]()
    for kind in map(slug, categories):
        uses[kind] += 1
        yield kind if uses[kind] == 1 else f"{kind}.{uses[kind]}"


def _found(tags: Sequence[str], words: set[str]) -> int:
    """How many of the first distinct `tags` are among the `words`. Another tool's may be several words each."""
    spelt = {frozenset(content_words(tag)) for tag in tags[:TOP]}
    return sum(bool(tag) and tag <= words for tag in spelt)


def _among_first(matches: NDArray[np.floating], k: int) -> Floats:
    """Whether each item is among the `k` best `matches` [items, categories]. Items that tie share their places."""
    k = min(k, len(matches))
    last = np.partition(matches, -k, 0)[-k]
    above, tied = matches > last, matches == last
    return above + tied * (k - above.sum(0)) / tied.sum(0)
