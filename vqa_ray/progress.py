"""One progress bar for each stage, on standard error."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

LOG_INTERVAL_S = 30

console = Console(stderr=True, markup=False, highlight=False, emoji=False)


def say(message: str) -> None:
    console.print(message, soft_wrap=True)


class Stage:
    def __init__(self, progress: Progress, name: str, total: int) -> None:
        self._progress = progress
        self._bar = progress.add_task(name, total=total, note="")
        self._logged = time.monotonic()

    def show(self, done: float, note: str | None = None, total: int | None = None) -> None:
        self._progress.update(self._bar, completed=done, total=total)
        if note is not None:
            self._progress.update(self._bar, note=note)
        # A log cannot redraw a bar, so it gets a line now and then.
        if not (console.is_terminal or self._progress.finished) and time.monotonic() - self._logged > LOG_INTERVAL_S:
            self._logged = time.monotonic()
            console.print(self._progress)


@contextmanager
def stage(name: str, total: int) -> Iterator[Stage]:
    with Progress(
        TextColumn("{task.description:<16}", markup=False),
        BarColumn(20),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=console,
        refresh_per_second=2,
    ) as progress:
        yield Stage(progress, name, total)
