"""Side-by-side timing."""

import time
from collections.abc import Callable
from statistics import median


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def report(name: str, unit: str, peer: str, ours: list[float], theirs: list[float]) -> None:
    """Prints rates, one pair for each round, and the median and range of their ratios."""
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    print(
        f"{name}: {median(ours):.1f} {unit}, {peer} {median(theirs):.1f}; "
        f"ratio {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f} over {len(ratios)} rounds)",
        flush=True,
    )
