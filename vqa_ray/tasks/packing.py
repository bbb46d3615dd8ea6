"""Texts of unequal length, laid end to end so that no work is spent on padding them."""

from collections import deque
from collections.abc import Callable
from itertools import count
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from vqa_ray.features.inputs import Indices
from vqa_ray.features.table import ranges

Room = Callable[[str, int], int]
"""From a dimension's name and the size that a batch needs, to the size that it is given."""


def exactly(name: str, needed: int) -> int:
    return needed


class Rows(NamedTuple):
    """Where packed tokens stand in the rectangle that attention needs."""

    slots: Tensor
    height: int
    length: int

    @classmethod
    def of(cls, rows: Indices, lengths: Indices, room: Room = exactly, name: str = "rows") -> Self:
        """Text `i` stands in `rows[i]`, after the earlier texts of that row. Spare tokens take empty places."""
        order = np.argsort(rows, kind="stable")
        before = lengths[order].cumsum() - lengths[order]
        starts = np.empty_like(lengths)
        starts[order] = before - before[np.searchsorted(rows[order], rows[order])]
        tokens, height = room("tokens", int(lengths.sum())), room(name, int(rows.max()) + 1)
        length = room(f"length of {name}", max(int((starts + lengths).max()), -(-tokens // height)))
        slots = ranges(rows * length + starts, lengths)
        empty = np.flatnonzero(np.bincount(slots, minlength=height * length) == 0)
        return cls(torch.from_numpy(np.append(slots, empty[: tokens - len(slots)])), height, length)

    @classmethod
    def of_sorted(cls, rows: Tensor, height: int) -> Self:
        """For single tokens, in the ascending `rows`."""
        places = torch.arange(len(rows), device=rows.device) - torch.searchsorted(rows, rows)
        length = int(places.max()) + 1
        return cls(rows * length + places, height, length)

    @property
    def owners(self) -> Tensor:
        """Each token's row."""
        return self.slots // self.length

    def spread(self, tokens: Tensor) -> Tensor:
        """From [tokens, width] to [height, length, width], with zeros in the places left over."""
        rows = tokens.new_zeros(self.height * self.length, tokens.shape[1])
        return rows.index_copy_(0, self.slots, tokens).unflatten(0, (self.height, self.length))

    def pack(self, rows: Tensor) -> Tensor:
        return rows.flatten(0, 1).index_select(0, self.slots)


class Packing(NamedTuple):
    """Runs of tokens, laid out for both kinds of attention. A run is one text, or several that share a beginning."""

    texts: Tensor
    """The first and last text [tokens, 2] that each token belongs to, counted from 1. A spare token has zeros."""
    by_fit: Rows
    """For self-attention: rows as long as the longest run of tokens, each filled with as many runs as fit."""
    by_media: Rows
    """A row for each file, holding all of its texts, which so share its keys and values."""

    @classmethod
    def of(cls, lengths: Indices, owners: Indices, texts: Indices | None = None, room: Room = exactly) -> Self:
        """For runs of `lengths` tokens, of which run `i` is about file `owners[i]`. With no `texts`, each is one."""
        if texts is None:
            texts = np.arange(len(lengths)).repeat(lengths)[:, None].repeat(2, 1)
        by_fit, by_media = Rows.of(_fill_rows(lengths), lengths, room), Rows.of(owners, lengths, room, "files")
        return cls(padded(texts + 1, len(by_fit.slots)), by_fit, by_media)

    def visible(self) -> Tensor:
        """Which places of `by_fit` see which [height, 1, length, length]: those that are in each of their texts."""
        first, last = self.by_fit.spread(self.texts).chunk(2, 2)
        return ((first.mT <= first) & (last <= last.mT))[:, None]  # Empty places see each other, so softmax is finite.

    def averager(self, texts: int) -> Callable[[Tensor], Tensor]:
        """From [tokens, width] to the mean [texts, width] of each text's tokens, where texts share none."""
        owners = self.texts[:, 0] - 1

        def sums(tokens: Tensor) -> Tensor:
            return tokens.new_zeros(texts, tokens.shape[1]).index_add_(0, owners, tokens)

        lengths = sums(torch.ones(len(owners), 1, device=owners.device))
        return lambda tokens: sums(tokens.float()) / lengths


def padded(values: np.ndarray, size: int) -> Tensor:
    """`values`, and then zeros up to that many rows."""
    return torch.from_numpy(
        np.concatenate([values, np.zeros_like(values, shape=(size - len(values), *values.shape[1:]))])
    )


def _fill_rows(lengths: Indices) -> Indices:
    """A row for each run: the longest that is left opens one, and the shortest fill it up."""
    waiting = deque(np.argsort(lengths, kind="stable").tolist())
    rows, longest = np.empty_like(lengths), lengths.max()
    for row in count():
        space = longest
        for end, take in (-1, waiting.pop), (0, waiting.popleft):
            while waiting and lengths[waiting[end]] <= space:
                space -= lengths[waiting[end]]
                rows[take()] = row
        if not waiting:
            break
    return rows
