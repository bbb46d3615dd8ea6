"""Early termination that is fair to a trial with a long warm-up, a long schedule or few steps in an epoch."""

from collections.abc import Collection, Mapping
from math import floor
from typing import NamedTuple

GRACE_EPOCHS = 2
GRACE_SHARE = 0.1
"""Of the most epochs, if that is longer, up to the job's patience. Both count from the end of the warm-up."""
FEWEST_AHEAD = 3


class Curve(NamedTuple):
    scores: list[float]
    """On validation, after each epoch so far."""
    epochs: int
    """The most that its schedule has."""
    epoch_steps: int
    warmup_steps: float
    patience: int

    def as_of(self, other: Curve) -> list[float]:
        """The scores from before it had trained more than `other` has now, by any measure."""
        epochs = len(other.scores)
        steps = epochs * other.epoch_steps
        limits = (
            epochs,
            epochs * self.epochs / other.epochs,
            steps / self.epoch_steps,
            (steps - other.warmup_steps + self.warmup_steps) / self.epoch_steps,
        )
        return self.scores[: max(floor(min(limits) + 1e-9), 0)]


def is_behind(curve: Curve, rivals: Collection[Curve]) -> bool:
    """Whether it is outside the best third, when the `rivals` are given no more training than it has had."""
    warm_epochs = len(curve.scores) - curve.warmup_steps / curve.epoch_steps
    if warm_epochs < max(GRACE_EPOCHS, min(GRACE_SHARE * curve.epochs, curve.patience)):
        return False
    ahead = [max(scores) > max(curve.scores) for rival in rivals if (scores := rival.as_of(curve))]
    return sum(ahead) >= FEWEST_AHEAD and sum(ahead) > len(ahead) / 3


class Referee:
    """Hears from each trial after each epoch."""

    def __init__(self, curves: Mapping[str, Curve]) -> None:
        self.curves = dict(curves)

    def stops(self, trial: str, curve: Curve) -> bool:
        self.curves[trial] = curve
        return is_behind(curve, [rival for other, rival in self.curves.items() if other != trial])
