"""A batch of captions as trees: those of a clip that begin alike are read once, up to the word where they part."""

from typing import NamedTuple, Self

import numpy as np
from torch import Tensor

from vqa_ray.features.inputs import Indices
from vqa_ray.tasks.packing import Packing, Room, padded

TREE_CAPTIONS = 10
"""At most, as attention within a tree grows with the square of its size."""
PAST_THE_END = -1


class Targets(NamedTuple):
    """The terms of the loss."""

    tokens: Tensor
    words: Tensor
    """What comes after each of those tokens."""
    weights: Tensor
    """0 for a spare term."""


class Prefixes(NamedTuple):
    words: Tensor
    positions: Tensor
    packing: Packing
    targets: Targets

    @classmethod
    def of(cls, captions: Indices, owners: Indices, room: Room) -> Self:
        """From `captions` [captions, length], each filled up with `PAST_THE_END`, and the clip of each."""
        order = np.lexsort([*captions.T[::-1], owners])
        captions, owners = captions[order], owners[order]
        words, targets = captions[:, :-1], captions[:, 1:]
        read = targets != PAST_THE_END
        roots = (np.arange(len(owners)) - np.searchsorted(owners, owners)) % TREE_CAPTIONS == 0
        as_above = (words == np.roll(words, 1, 0)) & np.roll(read, 1, 0) & ~roots[:, None]
        new = read & ~np.logical_and.accumulate(as_above, 1)
        tokens = np.maximum.accumulate(np.where(new, new.cumsum().reshape(new.shape) - 1, 0))[read]

        first, positions = new.nonzero()
        last = np.zeros_like(first)
        np.maximum.at(last, tokens, read.nonzero()[0])
        sizes = np.add.reduceat(new.sum(1), roots.nonzero()[0])
        packing = Packing.of(sizes, owners[roots], np.stack([first, last], 1), room)
        size, terms = len(packing.texts), room("terms", len(tokens))
        return cls(
            padded(words[new], size),
            padded(positions, size),
            packing,
            Targets(*(padded(part, terms) for part in (tokens, targets[read], np.ones(len(tokens), np.float32)))),
        )
