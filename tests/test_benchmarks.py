import json
import os
from functools import partial

import pytest

from benchmarks import timing
from benchmarks.timing import Lap, race, report


def side(seconds, megabytes):
    held = os.urandom(megabytes * 10**6)
    return lambda: Lap((len(held), os.getpid()), seconds)


def test_a_race_gives_each_sides_own_rates_memory_and_output(monkeypatch):
    monkeypatch.setattr(timing, "ROWS", rows := [])
    ours, theirs = race({"ours": partial(side, 2, 1), "theirs": partial(side, 5, 100)}, 10, 2).values()
    assert (ours.rates, theirs.rates, ours.output[0]) == ([5, 5], [2, 2], 10**6)
    assert len({ours.output[1], theirs.output[1], os.getpid()}) == 3
    assert report("path", "files/s", ours, "peer", theirs) == 2.5
    (row,) = json.loads(json.dumps(rows))
    assert row["their_megabytes"] - row["our_megabytes"] == pytest.approx(99, abs=20)
