"""First and second moments that add up over shards."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


class Moments(NamedTuple):
    items: int
    mean: Floats
    scatter: Floats
    """The sum of the outer products of the rows less their mean. About zero, a large mean would cost digits."""

    @classmethod
    def of(cls, rows: Floats) -> Self:
        """Of `rows` [items, width], which it centres in place."""
        mean = rows.sum(0) / max(len(rows), 1)
        rows -= mean
        return cls(len(rows), mean, rows.T @ rows)

    def merged(self, other: Self) -> Self:
        """By the update of Chan, Golub and LeVeque."""
        items, gap = self.items + other.items, other.mean - self.mean
        share = other.items / max(items, 1)
        scatter = np.outer(gap * (self.items * share), gap)
        scatter += self.scatter
        scatter += other.scatter
        return type(self)(items, self.mean + gap * share, scatter)
