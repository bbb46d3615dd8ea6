"""Texts of unequal length, laid end to end so that no work is spent on padding them."""

from collections import deque
from dataclasses import dataclass
from itertools import count
from typing import Self

import numpy as np
import torch
from torch import Tensor

from vqa_ray.features.inputs import Indices
from vqa_ray.features.table import ranges


@dataclass(frozen=True)
class Rows:
    """Where packed tokens stand in the rectangle that attention needs."""

    slots: Tensor
    count: int
    length: int

    @classmethod
    def of(cls, rows: Indices, lengths: Indices, device: torch.device) -> Self:
        """Text `i` stands in `rows[i]`, after the earlier texts of that row."""
        order = np.argsort(rows, kind="stable")
        before = lengths[order].cumsum() - lengths[order]
        starts = np.empty_like(lengths)
        starts[order] = before - before[np.searchsorted(rows[order], rows[order])]
        length = int((starts + lengths).max())
        return cls(_tensor(ranges(rows * length + starts, lengths), device), int(rows.max()) + 1, length)

    @classmethod
    def of_sorted(cls, rows: Tensor, count: int) -> Self:
        """For single tokens, in the ascending `rows` of `count`."""
        places = torch.arange(len(rows), device=rows.device) - torch.searchsorted(rows, rows)
        length = int(places.max()) + 1
        return cls(rows * length + places, count, length)

    @property
    def owners(self) -> Tensor:
        """Each token's row."""
        return self.slots // self.length

    def spread(self, tokens: Tensor) -> Tensor:
        """From [tokens, width] to [count, length, width], with zeros in the places left over."""
        rows = tokens.new_zeros(self.count * self.length, tokens.shape[1])
        return rows.index_copy_(0, self.slots, tokens).unflatten(0, (self.count, self.length))

    def pack(self, rows: Tensor) -> Tensor:
        return rows.flatten(0, 1).index_select(0, self.slots)


@dataclass(frozen=True)
class Packing:
    lengths: Tensor
    texts: Tensor
    """Which text each token belongs to."""
    positions: Tensor
    """Each token's place in its text."""
    by_fit: Rows
    """For self-attention: rows as long as the longest text, each filled with as many texts as fit."""
    visible: Tensor
    """Which places of those rows see which [rows, 1, length, length]: only those of the same text."""
    by_media: Rows
    """A row for each file, holding all of its texts, which so share its keys and values."""

    @classmethod
    def of(cls, lengths: Indices, owners: Indices, device: torch.device, causal: bool) -> Self:
        """For texts of `lengths` tokens, of which text `i` is about file `owners[i]`."""
        texts = _tensor(np.repeat(np.arange(len(lengths)), lengths), device)
        positions = _tensor(ranges(np.zeros_like(lengths), lengths), device)
        by_fit = Rows.of(_fill_rows(lengths), lengths, device)
        tenants = by_fit.spread(texts[:, None] + 1)  # Empty places see each other, which keeps softmax finite.
        visible = (tenants == tenants.mT)[:, None]
        by_media = Rows.of(owners, lengths, device)
        return cls(_tensor(lengths, device), texts, positions, by_fit, visible.tril() if causal else visible, by_media)

    def mean(self, tokens: Tensor) -> Tensor:
        """The mean [texts, width] of each text's `tokens` [tokens, width]."""
        sums = tokens.new_zeros(len(self.lengths), tokens.shape[1], dtype=torch.float32)
        return sums.index_add_(0, self.texts, tokens.float()) / self.lengths[:, None]


def _fill_rows(lengths: Indices) -> Indices:
    """A row for each text: the longest that is left opens one, and the shortest fill it up."""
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


def _tensor(indices: Indices, device: torch.device) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(indices)).to(device, non_blocking=True)
