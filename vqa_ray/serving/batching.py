"""Joins what different requests wait for into batches.

Not `serve.batch`, which makes a lone request wait for company, and fails a whole batch for one item.
"""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from itertools import islice
from math import ceil
from threading import Lock
from typing import Any, NamedTuple

Batch = dict[Future[Any], Any]
"""Each item, by the future of its result."""


class Work(NamedTuple):
    function: Callable[[Any, list[Any]], Sequence[Any]]
    subject: Any
    most: int


class Batcher:
    """A free lane takes at once what waits for one kind of work. The kinds take turns."""

    def __init__(self, lanes: int, start: Callable[[], None] | None = None, wide: Executor | None = None) -> None:
        """`start` runs once in each lane. `wide` stands in for all of them while there is too little to fill them."""
        self._count = self._free = lanes
        self._lanes, self._wide = ThreadPoolExecutor(lanes, initializer=start), wide
        self._lock = Lock()
        self._waiting: dict[Work, Batch] = {}

    async def run[Subject, Item, Result](
        self, function: Callable[[Subject, list[Item]], Sequence[Result]], subject: Subject, item: Item, most: int = 1
    ) -> Result:
        """The result for `item` of `function(subject, items)`, for up to `most` items."""
        work, future = Work(function, subject, most), Future[Result]()
        with self._lock:
            self._waiting.setdefault(work, {})[future] = item
            self._dispatch()
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:  # The client has left.
            with self._lock:
                self._waiting.get(work, {}).pop(future, None)
            raise

    def _dispatch(self) -> None:
        while self._waiting and self._free:
            backlog = sum(map(len, self._waiting.values()))
            executor: Executor = self._lanes
            lanes = 1
            if self._wide and backlog < self._free == self._count:
                executor, lanes = self._wide, self._count
            queue = self._waiting.pop(work := next(iter(self._waiting)))
            taken = list(islice(queue, min(work.most, ceil(backlog * lanes / self._free))))
            batch = {future: queue.pop(future) for future in taken}
            if queue:
                self._waiting[work] = queue
            self._free -= lanes
            executor.submit(self._run, work, batch, lanes)

    def _run(self, work: Work, batch: Batch, lanes: int) -> None:
        try:
            if batch := {future: item for future, item in batch.items() if future.set_running_or_notify_cancel()}:
                _settle(work, batch)
        finally:
            with self._lock:
                self._free += lanes
                self._dispatch()


def _settle(work: Work, batch: Batch) -> None:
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
