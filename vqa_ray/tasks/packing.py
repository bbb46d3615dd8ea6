"""Texts of unequal length, laid end to end so that linear layers see real tokens only."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from vqa_ray.features.table import Indices, ranges


@dataclass(frozen=True)
class Rows:
    """Where packed tokens stand in the rectangle that attention needs."""

    slots: Tensor
    count: int
    length: int

    @classmethod
    def of(cls, rows: Indices, starts: Indices, lengths: Indices, device: torch.device) -> Self:
        """Text `i` stands in `rows[i]`, from `starts[i]`."""
        length = int((starts + lengths).max())
        slots = ranges(rows * length + starts, lengths)
        return cls(torch.from_numpy(slots).to(device, non_blocking=True), int(rows.max()) + 1, length)

    def spread(self, tokens: Tensor) -> Tensor:
        """From [tokens, width] to [count, length, width], with zeros between."""
        padded = tokens.new_zeros(self.count * self.length, tokens.shape[1])
        return padded.index_copy_(0, self.slots, tokens).unflatten(0, (self.count, self.length))

    def pack(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self.slots)


@dataclass(frozen=True)
class Packing:
    by_text: Rows
    """A row for each text, for self-attention."""
    by_media: Rows
    """A row for each file, holding all of its texts, which so share its keys and values."""

    @classmethod
    def of(cls, lengths: Indices, owners: Indices, device: torch.device) -> Self:
        """For texts of `lengths` tokens, of which text `i` is about file `owners[i]`."""
        order = np.argsort(owners, kind="stable")
        before = lengths[order].cumsum() - lengths[order]
        starts = np.empty_like(lengths)
        starts[order] = before - before[np.searchsorted(owners[order], owners[order])]
        by_text = Rows.of(np.arange(len(lengths)), np.zeros_like(lengths), lengths, device)
        return cls(by_text, Rows.of(owners, starts, lengths, device))

    @property
    def positions(self) -> Tensor:
        """Each token's place in its text."""
        return self.by_text.slots % self.by_text.length

    @property
    def real(self) -> Tensor:
        """Which places [texts, length] hold a token."""
        return self.by_text.spread(torch.ones_like(self.by_text.slots, dtype=torch.bool)[:, None])[..., 0]
