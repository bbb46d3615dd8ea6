"""Joins what different requests wait for into batches.

Not `serve.batch`, which makes a lone request wait for company, and fails a whole batch for one item.
"""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from threading import Lock
from typing import Any, NamedTuple, TypeVar

Subject = TypeVar("Subject")
Item = TypeVar("Item")
Result = TypeVar("Result")


class Work(NamedTuple):
    function: Callable[[Any, list[Any]], Sequence[Any]]
    subject: Any
    most: int


class Batcher:
    """A free lane takes at once whatever waits for one kind of work. The kinds take turns."""

    def __init__(self, lanes: int, prepare: Callable[[bool], None] = lambda alone: None) -> None:
        """`prepare` runs in a lane before each batch, and is told whether nothing else runs or waits."""
        self._lanes = ThreadPoolExecutor(lanes)
        self._prepare = prepare
        self._lock = Lock()
        self._waiting: dict[Work, dict[Future[Any], Any]] = {}
        self._running = 0

    async def run(
        self, function: Callable[[Subject, list[Item]], Sequence[Result]], subject: Subject, item: Item, most: int = 1
    ) -> Result:
        """The result for `item` of `function(subject, items)`, for up to `most` items."""
        work, future = Work(function, subject, most), Future[Result]()
        with self._lock:
            self._waiting.setdefault(work, {})[future] = item
        self._lanes.submit(self._run_next)
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:  # The client has left.
            with self._lock:
                self._waiting.get(work, {}).pop(future, None)
            raise

    def _run_next(self) -> None:
        with self._lock:
            if not self._waiting:
                return
            queue = self._waiting.pop(work := next(iter(self._waiting)))
            taken = {future: queue.pop(future) for future in list(islice(queue, work.most))}
            if queue:
                self._waiting[work] = queue
            self._running += 1
            alone = self._running == 1 and not self._waiting
        try:
            self._prepare(alone)
            if batch := {future: item for future, item in taken.items() if future.set_running_or_notify_cancel()}:
                _settle(work, batch)
        finally:
            with self._lock:
                self._running -= 1


def _settle(work: Work, batch: dict[Future[Any], Any]) -> None:
    """A batch that fails is halved, until the item at fault fails alone."""
    try:
        results = dict(zip(batch, work.function(work.subject, list(batch.values())), strict=True))
    except Exception as error:
        if len(batch) == 1:
            return next(iter(batch)).set_exception(error)
    else:
        for future, result in results.items():
            future.set_result(result)
        return None
    # Outside the handler, which keeps the failed call's tensors alive: it may have run out of memory.
    items, middle = list(batch.items()), len(batch) // 2
    _settle(work, dict(items[:middle]))
    return _settle(work, dict(items[middle:]))
