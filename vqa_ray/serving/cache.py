"""The features of recent uploads."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress

from cachetools import LRUCache

from vqa_ray.encoders import Tokens

ENTRY_BYTES = 512


class FeatureCache:
    """For one event loop. Requests that want the same features at the same time wait for one computation."""

    def __init__(self, size: int) -> None:
        self.stored: LRUCache[Hashable, Tokens] = LRUCache(size, lambda tokens: tokens.nbytes + ENTRY_BYTES)
        self.hits = self.misses = 0
        self._coming: dict[Hashable, asyncio.Task[Tokens]] = {}
        self._waiters: Counter[Hashable] = Counter()

    async def get(self, key: Hashable, compute: Callable[[], Awaitable[Tokens]]) -> Tokens:
        if key in self.stored or key in self._coming:
            self.hits += 1
        else:
            self.misses += 1
            self._coming[key] = asyncio.create_task(self._fill(key, compute))
        if key in self.stored:
            return self.stored[key]
        self._waiters[key] += 1
        try:
            return await asyncio.shield(self._coming[key])
        finally:
            self._waiters[key] -= 1
            if not self._waiters[key]:
                del self._waiters[key]
                self._coming.pop(key).cancel()

    async def _fill(self, key: Hashable, compute: Callable[[], Awaitable[Tokens]]) -> Tokens:
        tokens = (await compute()).copy()  # A view would keep its whole batch.
        with suppress(ValueError):  # It is larger than the cache.
            self.stored[key] = tokens
        return tokens
