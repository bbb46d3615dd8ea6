"""The values that one key takes in a sweep: a list, or a range."""

from math import inf, remainder
from typing import Any, Self

from pydantic import PositiveFloat, model_validator

from vqa_ray.config import Section


class Range(Section):
    low: float
    high: float
    log: bool = False
    step: PositiveFloat | None = None
    whole: bool = False
    """It follows from the key."""

    @model_validator(mode="after")
    def _can_be_drawn_from(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be below high")
        if self.log and (self.low <= 0 or self.step):
            raise ValueError("a log range starts above 0, and has no step")
        return self

    def __contains__(self, value: object) -> bool:
        if not (isinstance(value, int | float) and self.low <= value <= self.high):
            return False
        return not self.step or abs(remainder(value - self.low, self.step)) < 1e-9 * self.step

    @property
    def size(self) -> float:
        return inf if not (step := self.step or self.whole) else (self.high - self.low) / step * (1 + 1e-9) // 1 + 1

    @property
    def values(self) -> list[float]:
        return [self.rounded(self.low + place * (self.step or 1)) for place in range(int(self.size))]

    def rounded(self, value: float) -> float:
        """To a number that a person can type again."""
        digits = 12 if self.step or self.high - self.low < abs(self.high) / 10 else 3
        return round(value) if self.whole else min(max(float(f"{value:.{digits}g}"), self.low), self.high)


Axis = list[Any] | Range


def ends(axis: Axis) -> list[Any]:
    """A range's two ends, or all of a list."""
    return [axis.rounded(axis.low), axis.rounded(axis.high)] if isinstance(axis, Range) else axis
