"""PCA, and canonical correlation analysis of two or more views, from their joint moments."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import eigh

from vqa_ray.tasks.tags.moments import Floats, Moments

# Of a view's scale: a direction with less variance holds only rounding.
NEGLIGIBLE = 1e-10
# With fewer items than dimensions and no ridge, all correlations are 1, and rounding would choose among them.
LEAST_RIDGE = 1e-7


class View(NamedTuple):
    """A view's principal components."""

    columns: slice
    axes: Floats
    """[width, components]"""
    variances: Floats
    mean_variance: float
    """Of its columns. The ridge is a multiple of this, so that it suits features of any scale."""

    @classmethod
    def of(cls, moments: Moments, columns: slice, most: int | None = None) -> Self:
        covariance = moments.scatter[columns, columns] / moments.items
        variances, axes = _leading(covariance, most or len(covariance))
        kept = variances > NEGLIGIBLE * (variances[0] + np.mean(moments.mean[columns] ** 2))
        return cls(columns, axes[:, kept], variances[kept], covariance.diagonal().mean())


class Canonical(NamedTuple):
    eigenvalues: Floats
    """From the highest. With two views, each is 1 + a canonical correlation."""
    axes: list[Floats]
    """For each view [width, components]."""
    variances: list[Floats]
    """Of the items along those."""
    correlations: Floats
    """Between the first two views along each component."""


class Analysis:
    """The generalised eigenproblem of the joint covariance against its block diagonal (Gong et al., 2014)."""

    def __init__(self, moments: Moments, views: Sequence[View]) -> None:
        self.views = views
        self.cross = {
            (a, b): views[a].axes.T
            @ (moments.scatter[views[a].columns, views[b].columns] @ views[b].axes)
            / moments.items
            for a, b in combinations(range(len(views)), 2)
        }

    def solve(self, ridge: float, most: int) -> Canonical:
        """Up to `most` components, of those along which the views agree at all."""
        # On the principal axes the block diagonal is diagonal, and scaling by it leaves an ordinary eigenproblem.
        scales = [(view.variances + max(ridge, LEAST_RIDGE) * view.mean_variance) ** -0.5 for view in self.views]
        ends = np.cumsum([0, *map(len, scales)])
        joint = np.eye(ends[-1])
        for (a, b), cross in self.cross.items():
            joint[ends[b] : ends[b + 1], ends[a] : ends[a + 1]] = (cross * np.outer(scales[a], scales[b])).T
        eigenvalues, vectors = _leading(joint, most)
        kept = eigenvalues > 1 + NEGLIGIBLE**0.5
        parts = [
            part * scale[:, None] for part, scale in zip(np.split(vectors[:, kept], ends[1:-1]), scales, strict=True)
        ]
        variances = [view.variances @ part**2 for view, part in zip(self.views, parts, strict=True)]
        covariances = (parts[0] * (self.cross[0, 1] @ parts[1])).sum(0)
        axes = [view.axes @ part for view, part in zip(self.views, parts, strict=True)]
        # An eigenvector's sign is arbitrary, and must not follow the sharding.
        signs = np.sign(axes[0][np.abs(axes[0]).argmax(0), np.arange(kept.sum())])
        correlations = covariances / np.sqrt(variances[0] * variances[1]).clip(1e-300)
        return Canonical(eigenvalues[kept], [each * signs for each in axes], variances, correlations)


def _leading(symmetric: Floats, most: int) -> tuple[Floats, Floats]:
    """Its `most` highest eigenvalues and their vectors, from its lower triangle."""
    size = len(symmetric)
    # LAPACK's routine for some of them is the slower one unless they are few.
    options = {"subset_by_index": (size - most, size - 1)} if 4 * most < size else {"driver": "evd"}
    values, vectors = eigh(symmetric, check_finite=False, **options)
    return values[::-1][:most], np.ascontiguousarray(vectors[:, ::-1][:, :most])
