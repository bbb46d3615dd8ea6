"""Asks Optuna what to try next. It is told all that is known each time, so there is no state to restore."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any
from zlib import crc32

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from vqa_ray.sweeps.axes import Axis, Range
from vqa_ray.sweeps.stage import Stage, Values

INFORMED_ATTEMPTS = 4
RANDOM_START = 8

optuna.logging.set_verbosity(optuna.logging.ERROR)


def proposals(stage: Stage, tried: Sequence[tuple[Values, float | None]]) -> Iterator[Values]:
    """Without end, for a caller who takes the first that is new. In `tried`, a running setting has no score."""
    distributions = {key: _distribution(axis) for key, axis in stage.axes.items()}
    seed = crc32(f"{stage.tree.get('seed', 0)} {len(tried)}".encode())
    sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_START, seed=seed, constant_liar=True)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for values, score in tried:
        state = TrialState.RUNNING if score is None else TrialState.COMPLETE
        params = {key: _param(stage.axes[key], value) for key, value in values.items()}
        study.add_trial(optuna.create_trial(state=state, value=score, params=params, distributions=distributions))
    if not tried:  # It starts from what is known to work.
        study.enqueue_trial({key: _param(stage.axes[key], value) for key, value in stage.own.items()})
    for attempt in count():
        if attempt == INFORMED_ATTEMPTS:  # It keeps proposing what has been tried.
            study.sampler = optuna.samplers.RandomSampler(seed)
        params = study.ask(distributions).params
        yield {key: a.rounded(params[key]) if isinstance(a, Range) else a[params[key]] for key, a in stage.axes.items()}


def _distribution(axis: Axis) -> BaseDistribution:
    if not isinstance(axis, Range):
        return CategoricalDistribution(range(len(axis)))
    high = axis.low + (axis.size - 1) * axis.step if axis.step else axis.high
    if axis.whole:
        return IntDistribution(int(axis.low), int(high), axis.log, int(axis.step or 1))
    return FloatDistribution(axis.low, axis.rounded(high), axis.log, axis.step)


def _param(axis: Axis, value: Any) -> Any:
    return value if isinstance(axis, Range) else axis.index(value)
