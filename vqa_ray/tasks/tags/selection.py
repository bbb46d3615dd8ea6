"""Spaces from one set of moments, and the choice among them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from vqa_ray.errors import UserError
from vqa_ray.tasks.tags.cca import Analysis, Canonical, View
from vqa_ray.tasks.tags.metrics import TOP
from vqa_ray.tasks.tags.moments import Floats, Moments
from vqa_ray.tasks.tags.settings import SpaceSettings
from vqa_ray.tasks.tags.space import Choice, Projection, Space
from vqa_ray.tasks.tags.vocabulary import Vocabulary


class Solver:
    """PCA is done once, and an eigenproblem once for each ridge and third view."""

    def __init__(
        self, settings: SpaceSettings, vocabulary: Vocabulary, moments: Moments, columns: Mapping[str, slice]
    ) -> None:
        self.settings, self.vocabulary, self.moments = settings, vocabulary, moments
        self.views = {
            name: View.of(moments, own, settings.pca if name == "media" else None)
            for name, own in columns.items()
            if own.start < own.stop
        }
        for name, called in ("media", "features"), ("words", "tags, or tags that the word encoder cannot tell apart"):
            if not len(self.views[name].variances):
                raise UserError(f"the training items all have the same {called}, so there is nothing to learn")
        self.solved: dict[tuple[float, str], Canonical] = {}

    @property
    def options(self) -> dict[str, Sequence[Any]]:
        """The job's, less those that this data or this encoder does not offer."""
        offered = [name for name in self.settings.third_view if name in ("none", *self.views)] or ["none"]
        grounding = self.settings.grounding if self.vocabulary.phrases.size else [0.0]
        return {**self.settings.options, "third_view": offered, "grounding": grounding}

    def canonical(self, choice: Choice) -> Canonical:
        if (key := (choice.ridge, choice.third_view)) not in self.solved:
            views = [self.views[name] for name in ("media", "words", choice.third_view) if name != "none"]
            self.solved[key] = Analysis(self.moments, views).solve(choice.ridge, max(self.settings.components))
        if not len(self.solved[key].eigenvalues):
            raise UserError("the training items' tags do not vary with their features, so there is nothing to learn")
        return self.solved[key]

    def space(self, choice: Choice) -> Space:
        canonical, kept = self.canonical(choice), slice(choice.components)
        weights = canonical.eigenvalues[kept] ** choice.power

        def projection(view: int, name: str) -> Projection:
            length = np.sqrt(canonical.variances[view][kept] @ weights**2)  # Of a typical point.
            axes = canonical.axes[view][:, kept] * (weights / length)
            return Projection(self.moments.mean[self.views[name].columns], axes, choice.metric)

        return Space(choice, projection(0, "media"), projection(1, "words"), self.vocabulary)


def precisions(space: Space, batches: Sequence[tuple[Tensor, NDArray[np.bool_]]]) -> Floats:
    """Each item's precision, from batches of pooled features [items, width] and true tags [items, tags]."""
    found = [
        np.take_along_axis(true, space.best_tags(space.files(features), TOP).indices.numpy(), 1).sum(1)
        for features, true in batches
    ]
    return np.concatenate(found) / TOP


def choose(options: Mapping[str, Sequence[Any]], merits: Callable[[Choice], Floats]) -> Choice:
    """From each option's first value, changes one at a time while that clearly raises the validation items' `merits`.

    Clearly is by more than the gain's standard error: of thousands of combinations, some would lead by chance.
    """
    best = Choice(**{name: values[0] for name, values in options.items()})
    known: dict[Choice, Floats] = {}

    def gain(choice: Choice) -> float:
        for each in {choice, best} - known.keys():
            known[each] = merits(each)
        gains = known[choice] - known[best]
        return gains.mean() - gains.std() / np.sqrt(max(len(gains) - 1, 1))

    while True:
        changed = (best._replace(**{name: value}) for name, values in options.items() for value in values)
        rival = max((choice for choice in changed if choice != best), key=gain, default=None)
        if not (rival and gain(rival) > 1e-9):
            return best
        best = rival
