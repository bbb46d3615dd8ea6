"""Side-by-side timing."""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import ExitStack, suppress
from multiprocessing import get_context
from statistics import median
from typing import Any, NamedTuple

import psutil

Work = Callable[[], object]
Side = Callable[[], Work]
"""Sets its work up, which is not timed."""

ROWS: list[dict[str, Any]] = []
"""All that has been reported."""
CORES = psutil.cpu_count() or 1


class Lap(NamedTuple):
    """What work gives if only a part of its time counts."""

    output: Any
    seconds: float


class Laps(NamedTuple):
    rates: list[float]
    megabytes: float | None = None
    """The peak of all its processes together."""
    output: Any = None


def seconds(work: Work) -> float:
    return lap(work).seconds


def lap(work: Work) -> Lap:
    start = time.perf_counter()
    output = work()
    return output if isinstance(output, Lap) else Lap(output, time.perf_counter() - start)


def megabytes(processes: Iterable[psutil.Process]) -> float:
    """With shared pages counted once."""
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 1e6


def alone(work: Callable[..., None], *arguments: object) -> None:
    """In a new process, so that the peak of memory is its own."""
    with _new_process() as pool:
        pool.submit(work, *arguments).result()


def race(
    sides: Mapping[str, Side], amount: float, rounds: int, cores: int | None = None, cold: bool = False
) -> dict[str, Laps]:
    """Each side in a process of its own, in turn.

    A first round gives its output and memory. That only warms it up, unless the work starts `cold` every time.
    """
    with ExitStack() as stack:
        pools, laps = {name: stack.enter_context(_new_process()) for name in sides}, {}
        for name, pool in pools.items():
            process = psutil.Process(pool.submit(_set_up, sides[name], cores).result())
            first, peak = pool.submit(_run), 0.0
            while not peak or not first.done():
                wait([first], 2 if cold else 0.1)  # Reading a process's memory takes some 10 ms.
                peak = max(peak, megabytes([process, *process.children(recursive=True)]))
            laps[name] = Laps([amount / first.result().seconds] * cold, peak, first.result().output)
        for _ in range(rounds - cold):
            for name, pool in pools.items():
                laps[name].rates.append(amount / pool.submit(_run).result().seconds)
    return laps


def _new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, get_context("spawn"))


def _set_up(side: Side, cores: int | None) -> int:
    global _work
    if cores:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    _work = side()
    return os.getpid()


def _run() -> Lap:
    return lap(_work)


def compare(name: str, unit: str, amount: int, ours: Work, peers: Mapping[str, Work], rounds: int) -> None:
    """Times `ours` and each of the `peers` in turn in this process, all doing the same `amount` of work."""
    rates = ([amount / seconds(work) for work in (ours, *peers.values())] for _ in range(rounds))
    own, *others = (Laps(list(side)) for side in zip(*rates, strict=True))
    for peer, theirs in zip(peers, others, strict=True):
        report(name, unit, own, peer, theirs)


def report(name: str, unit: str, ours: Laps, peer: str, theirs: Laps) -> float:
    """Prints the rates, and the median and range of their ratios round by round. Gives that median."""
    ratios = [a / b for a, b in zip(ours.rates, theirs.rates, strict=True)]
    row = {"unit": unit, "ours": median(ours.rates), "peer": peer, "theirs": median(theirs.rates)}
    row |= {"ratio": median(ratios), "lowest": min(ratios), "highest": max(ratios), "rounds": len(ratios)}
    text = "{ours:.4g} {unit}, {peer} {theirs:.4g}; ratio {ratio:.2f} ({lowest:.2f} to {highest:.2f})"
    if ours.megabytes and theirs.megabytes:
        row |= {"our_megabytes": ours.megabytes, "their_megabytes": theirs.megabytes}
        text += "; {our_megabytes:.0f} MB against {their_megabytes:.0f}"
    record(name, text, **row)
    return median(ratios)


def record(name: str, text: str, **figures: object) -> None:
    ROWS.append({"path": name} | figures)
    print(f"{name}: {text.format(**figures)}", flush=True)


def check(agreed: object, disagreement: str) -> None:
    if not agreed:
        raise SystemExit(f"the outputs differ: {disagreement}")
