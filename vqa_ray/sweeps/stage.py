"""One stage of a sweep: a job, and the ways in which its trials differ from it."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, product
from math import inf, prod
from random import Random
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field

from vqa_ray.config import Job, Section
from vqa_ray.errors import UserError, about
from vqa_ray.recipes import Tree, job_class, parse_job, with_values
from vqa_ray.sweeps.axes import Axis, Range, ends

Values = dict[str, Any]
"""By a job's dotted keys."""

SEARCHED_SETTINGS = 30
ABLATION_SEEDS = 3
DRAWS = 100
"""Of random settings, in looking for one that the job accepts."""


class Options(Section):
    """The `sweep.*` keys."""

    settings: Annotated[int, Field(ge=1, le=2000)] | None = None
    seeds: Annotated[int, Field(ge=1, le=100)] | None = None
    stop_early: bool = True
    per_gpu: Annotated[int, Field(ge=1, le=64)] = 4


class Setting(NamedTuple):
    """One value for each key that varies."""

    name: str
    values: Values


@dataclass(frozen=True)
class Stage:
    name: str
    tree: Tree
    options: Options
    axes: Mapping[str, Axis] = field(default_factory=dict)
    variants: Mapping[str, Values] = field(default_factory=dict)
    fixed: frozenset[str] = frozenset()
    """The keys that this stage's own space sets, whatever won before it."""

    @property
    def keys(self) -> list[str]:
        """Those that vary."""
        return [*self.axes, *dict.fromkeys(key for values in self.variants.values() for key in values)]

    @property
    def seeds(self) -> int:
        return self.options.seeds or (ABLATION_SEEDS if self.variants else 1)

    @property
    def stops_early(self) -> bool:
        return self.options.stop_early and not self.variants

    @property
    def settings(self) -> int:
        """How many are tried."""
        ranged = any(isinstance(axis, Range) for axis in self.axes.values())
        wanted = self.options.settings or (SEARCHED_SETTINGS if ranged else inf)
        return len(self.variants) or int(min(wanted, self._size))

    @property
    def trials(self) -> int:
        return self.settings * self.seeds

    @property
    def searched(self) -> bool:
        """Whether there are more, so that Optuna picks."""
        return self.settings < self._size

    @property
    def early(self) -> list[str]:
        """The keys that vary and shape the examples, the features or the fitted task."""
        return list(filter(job_class(self.tree).shapes_fit, self.axes))

    @property
    def own(self) -> Values:
        """The job's own values, where the space holds them."""
        with suppress(UserError):  # The job need not be valid without the space.
            job = self.job(self.named({}))
            return {key: value for key, axis in self.axes.items() if (value := value_of(job, key)) in axis}
        return {}

    def after(self, winners: Values) -> Self:
        """Starting from the `winners` of the stages before it."""
        return replace(self, tree=with_values(self.tree, self.handed_on(winners)))

    def handed_on(self, winners: Values) -> Values:
        return {key: value for key, value in winners.items() if key not in self.fixed}

    def job(self, setting: Setting, repeat: int = 0) -> Job:
        """Raises `UserError`. Each `repeat` has the next seed."""
        job = parse_job(with_values(self.tree, setting.values))
        return job.model_copy(update={"seed": (job.seed + repeat) % 2**32})

    def named(self, values: Values) -> Setting:
        """By the last part of each key, unless two keys share it."""
        uses = Counter(key.rpartition(".")[2] for key in self.axes)
        short = {key: last if uses[last := key.rpartition(".")[2]] == 1 else key for key in self.axes}
        return Setting(" ".join(f"{short[key]}={spelt(value)}" for key, value in values.items()), values)

    def planned(self) -> list[Setting]:
        """Every setting. Of a search, some that between them have each listed value and each range's ends."""
        if self.variants:
            return [Setting(*variant) for variant in self.variants.items()]
        if not self.searched:
            return self._grid({key: a.values if isinstance(a, Range) else a for key, a in self.axes.items()})
        singles = [self.completed({key: value}) for key, axis in self.axes.items() for value in ends(axis)]
        return list({setting.name: setting for setting in [*self.foreseen(), *singles]}.values())

    def foreseen(self) -> list[Setting]:
        """A setting for each `Job.preparation` that a search may use. They are no more than it will try."""
        lists = {key: ends(self.axes[key]) for key in self.early}
        own = {key: self.own.get(key, values[0]) for key, values in lists.items()}
        few = prod(map(len, lists.values())) <= self.settings
        others = (setting.values for setting in self._grid(lists)) if few else _drawn(lists, DRAWS * self.settings)
        found: dict[str, Setting] = {}
        for values in chain([own], others):
            with suppress(UserError):
                found[repr(values)] = self.completed(values)
            if len(found) == self.settings:
                break
        return list(found.values())

    def completed(self, values: Values) -> Setting:
        """A setting with these `values` that the job accepts. Raises `UserError` if there seems to be none."""
        lists = {key: [values[key]] if key in values else ends(axis) for key, axis in self.axes.items()}
        first = self.named({key: own[0] for key, own in lists.items()})
        for setting in chain([first], map(self.named, _drawn(lists, DRAWS))):
            with suppress(UserError):
                self.job(setting)
                return setting
        self.checked(first)
        return first

    def checked(self, setting: Setting) -> Job:
        """As `job`, with the stage and the setting named in any error."""
        with about(f"{self.name}, with {setting.name}"):
            return self.job(setting)

    def _grid(self, lists: Mapping[str, Sequence[Any]]) -> list[Setting]:
        return [self.named(dict(zip(lists, values, strict=True))) for values in product(*lists.values())]

    @property
    def _size(self) -> float:
        return prod(axis.size if isinstance(axis, Range) else len(axis) for axis in self.axes.values())


def _drawn(lists: Mapping[str, Sequence[Any]], count: int) -> Iterator[Values]:
    rng = Random(0)
    return ({key: rng.choice(values) for key, values in lists.items()} for _ in range(count))


def value_of(job: Job, key: str) -> Any:
    """A list of one stands for its item, as it does in a file."""
    value = job.values.get(key)
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def as_overrides(values: Values) -> str:
    """To be pasted into a shell."""
    return shlex.join(f"{key}={spelt(value)}" for key, value in values.items())


def spelt(value: object) -> str:
    """As an override gives it."""
    if isinstance(value, list):
        return ",".join(map(spelt, value))
    if isinstance(value, float):
        return f"{value:.12g}"
    return str(value).lower() if isinstance(value, bool) else "null" if value is None else str(value)
