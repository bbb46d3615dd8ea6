"""Side-by-side timing."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import median

Work = Callable[[], object]


def seconds(work: Work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def alone(work: Callable[..., None], *arguments: object) -> None:
    """In a new process, so that the peak of memory is its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pool.submit(work, *arguments).result()


def compare(name: str, unit: str, amount: int, ours: Work, peers: Mapping[str, Work], rounds: int) -> None:
    """Times `ours` and each of the `peers` in turn, all doing the same `amount` of work."""
    own, *others = zip(
        *([amount / seconds(work) for work in (ours, *peers.values())] for _ in range(rounds)), strict=True
    )
    for peer, rates in zip(peers, others, strict=True):
        report(name, unit, peer, list(own), list(rates))


def report(name: str, unit: str, peer: str, ours: list[float], theirs: list[float]) -> None:
    """Prints rates, one pair for each round, and the median and range of their ratios."""
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    print(
        f"{name}: {median(ours):.1f} {unit}, {peer} {median(theirs):.1f}; "
        f"ratio {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f} over {len(ratios)} rounds)",
        flush=True,
    )
