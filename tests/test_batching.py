"""The batcher and the cache, under seeded random traffic."""

import asyncio
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Event, current_thread

import numpy as np
import pytest

from vqa_ray.serving.batching import Batcher
from vqa_ray.serving.cache import ENTRY_BYTES, FeatureCache


@pytest.mark.parametrize("seed", range(20))
def test_each_item_gets_its_own_result_or_its_own_error(seed):
    rng, batches = random.Random(seed), []
    asked = [(rng.choice([2, 3]), rng.randrange(-5, 50)) for _ in range(100)]
    most = rng.randint(1, 12)

    def multiply(factor, items):
        batches.append(len(items))
        if min(items) < 0:
            raise ValueError(min(items))
        return [factor * item for item in items]

    async def client(batcher, factor, item):
        await asyncio.sleep(rng.choice([0, 0, 0.001]))
        try:
            return await batcher.run(multiply, factor, item, most)
        except ValueError as error:
            return error.args

    async def main():
        batcher = Batcher(rng.randint(1, 4), wide=rng.choice([None, ThreadPoolExecutor(1)]))
        return await asyncio.gather(*(client(batcher, *pair) for pair in asked))

    assert asyncio.run(main()) == [(item,) if item < 0 else factor * item for factor, item in asked]
    assert max(batches) <= most


def test_what_waits_is_joined_the_kinds_take_turns_and_a_client_that_left_costs_nothing():
    release, seen = Event(), []

    def record(kind, items):
        seen.append((kind, items))
        release.wait()
        return items

    async def main():
        batcher = Batcher(1)
        clients = [asyncio.create_task(batcher.run(record, kind, item, 3)) for item, kind in enumerate("aaaaaabb")]
        await asyncio.sleep(0)
        clients[2].cancel()
        await asyncio.wait([clients[2]])
        release.set()
        await asyncio.wait(clients)

    asyncio.run(main())
    assert seen == [("a", [0]), ("a", [1, 3, 4]), ("b", [6, 7]), ("a", [5])]


def test_a_lone_item_gets_the_wide_thread_and_a_crowd_the_lanes():
    release = Event()

    def where(_, items):
        release.wait()
        return [current_thread().name.startswith("wide")] * len(items)

    async def main():
        batcher = Batcher(2, wide=ThreadPoolExecutor(1, "wide"))
        crowd = asyncio.gather(*(batcher.run(where, None, item, 8) for item in range(5)))
        await asyncio.sleep(0)
        release.set()
        return await crowd

    assert asyncio.run(main()) == [True, False, False, False, False]


@pytest.mark.parametrize("seed", range(10))
def test_the_cache_gives_each_key_its_features_within_its_size(seed):
    rng, cache, running = random.Random(seed), FeatureCache(4 * (ENTRY_BYTES + 400)), Counter()

    async def compute(key):
        running[key] += 1
        try:
            assert running[key] == 1
            await asyncio.sleep(0.001)
            return np.full(100 * key**2, key, np.uint8)
        finally:
            running[key] -= 1

    async def client():
        for key in rng.choices(range(1, 9), k=20):
            assert (await cache.get(key, partial(compute, key))).tolist() == [key] * 100 * key**2
            assert sum(tokens.nbytes for tokens in cache.stored.values()) <= cache.stored.maxsize

    async def main():
        await asyncio.gather(*(client() for _ in range(5)))

    asyncio.run(main())
    assert (cache.hits + cache.misses, cache.hits > 0) == (100, True)


def test_a_computation_outlives_one_of_its_clients_and_a_failure_is_not_kept():
    async def main():
        cache, outcome = FeatureCache(10_000), asyncio.Future()

        async def compute():
            return await outcome

        first, second = (asyncio.create_task(cache.get("key", compute)) for _ in range(2))
        await asyncio.sleep(0)
        first.cancel()
        await asyncio.wait([first])
        outcome.set_exception(ValueError("passing"))
        with pytest.raises(ValueError, match="passing"):
            await second
        (outcome := asyncio.Future()).set_result(np.ones(2))
        assert (await cache.get("key", compute)).tolist() == [1, 1]

    asyncio.run(main())
