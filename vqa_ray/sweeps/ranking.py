"""A stage's settings side by side, with how far apart they are for sure."""

from collections import Counter
from collections.abc import Sequence
from statistics import stdev
from typing import Any, cast, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit

from vqa_ray.evaluation.intervals import interval
from vqa_ray.sweeps.board import Board, Entry
from vqa_ray.sweeps.records import State
from vqa_ray.sweeps.stage import value_of

Row = dict[str, Any]


def summary(boards: Sequence[Board]) -> dict[str, Any]:
    """A sweep's result, as far as validation gives it. Each of the `boards` has a winner."""
    outcomes = [outcome for board in boards for entry in board.entries for outcome in entry.outcomes.values()]
    states = Counter(outcome.state for outcome in outcomes)
    best, job = cast(Entry, boards[-1].winner), boards[-1].winning_trial.job
    second = next((entry for entry in boards[-1].ranked if entry is not best and entry.scores), None)
    runner_up = second and _row(second, best)
    return {
        "trials": len(outcomes),
        "states": {state: states[state] for state in get_args(State)},
        "score": next(outcome.headline for outcome in outcomes if outcome.headline),
        "best": {key: value_of(job, key) for board in boards for key in board.stage.keys},
        "best_score": best.mean,
        "runner_up": runner_up,
        "within_noise": gap[1] >= 0 if (gap := runner_up and runner_up["difference_interval"]) else None,
        "ranking": [row for board in boards for row in ranking(board)],
    }


def ranking(board: Board) -> list[Row]:
    """Best first, each compared with the best. An ablation keeps its order, and compares with its first."""
    ranks = {entry: rank for rank, entry in enumerate(board.ranked, 1)}
    entries = board.entries if board.stage.variants else list(ranks)
    return [{"stage": board.stage.name, "rank": ranks[entry]} | _row(entry, entries[0]) for entry in entries]


def _row(entry: Entry, reference: Entry) -> Row:
    outcomes, scores, job = entry.outcomes, entry.scores, entry.trials[0].job if entry.trials else None
    paired = [] if entry is reference else sorted(scores.keys() & reference.scores.keys())
    gaps = [np.subtract(outcomes[n].draws, reference.outcomes[n].draws) for n in paired]
    bounds = interval(over_seeds(gaps)) if gaps else None
    return {
        "name": entry.setting.name,
        "values": {key: value_of(job, key) for key in entry.stage.keys} if job else entry.setting.values,
        "state": entry.state,
        "cause": entry.cause,
        "seeds": len(scores),
        "score": entry.mean if scores else None,
        "spread": stdev(scores.values()) if len(scores) > 1 else None,
        "interval": interval(over_seeds([outcomes[n].draws for n in scores]).clip(0)) if scores else None,
        "difference": sum(scores[n] - reference.scores[n] for n in paired) / len(paired) if paired else None,
        "difference_interval": bounds,
        "within_noise": bounds[0] <= 0 <= bounds[1] if bounds else None,
        "epochs": max((len(outcome.history) for outcome in outcomes.values()), default=0),
        "seconds": round(sum(outcome.seconds for outcome in outcomes.values()), 1),
    }


def over_seeds(draws: Sequence[ArrayLike]) -> NDArray[np.float64]:
    """From `draws` [seeds, resamples of the files] to what their mean could be with other files and other seeds."""
    table = np.array(draws)
    seeds, resamples = table.shape
    if seeds == 1:
        return table[0]
    # By Student's t: resampling so few seeds would give intervals far too narrow.
    luck = stdtrit(seeds - 1, (np.random.default_rng(0).permutation(resamples) + 0.5) / resamples)
    return table.mean(0) + luck * table.mean(1).std(ddof=1) / np.sqrt(seeds)
