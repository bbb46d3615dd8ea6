"""Work that goes through stored features once, shard by shard: a solved task's summary, and an index."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial, reduce
from math import ceil

import numpy as np
import pyarrow as pa
from torch import nn

from vqa_ray.config import Fit
from vqa_ray.features.index import SCHEMA, Index
from vqa_ray.features.store import FeatureStore
from vqa_ray.features.stored import shard_features, stored_shards
from vqa_ray.features.table import Features
from vqa_ray.pipeline.cluster import Cluster
from vqa_ray.progress import stage
from vqa_ray.tasks.task import Searchable, Solution, Solvable

Stores = Mapping[str, FeatureStore]

SHARD_ITEMS = 8192
# Up to these, this process ends sooner than Ray would start.
FEW_TO_SUMMARISE = 20_000
FEW_TO_INDEX = 200_000


def solve(
    task: Solvable, train: pa.Table, val: pa.Table, stores: Stores, settings: Fit, cluster: Cluster | None
) -> Solution:
    alone = settings.workers == 1 and len(train) <= FEW_TO_SUMMARISE
    summaries = _map("summarise", task.summarise, train, stores, settings, None if alone else cluster)
    return task.solve(reduce(task.merge, summaries), val, stores)


def build_index(task: Searchable, model: nn.Module, items: pa.Table, stores: Stores, cluster: Cluster) -> Index:
    """Of `items`, with the columns of `index.SCHEMA`."""
    alone = len(items) <= FEW_TO_INDEX
    work = partial(_points, task=task, model=model)
    return Index.of(_map("index", work, items.select(SCHEMA.names), stores, Fit(), None if alone else cluster))


def _points(items: pa.Table, features: Features, task: Searchable, model: nn.Module) -> tuple[pa.Table, np.ndarray]:
    return items, task.points(model, features).cpu().numpy()


def _map[T](
    name: str,
    work: Callable[[pa.Table, Features], T],
    items: pa.Table,
    stores: Stores,
    settings: Fit,
    cluster: Cluster | None,
) -> Iterator[T]:
    """The result for each shard, in order. With no `cluster`, from this process."""
    shards = stored_shards(items, stores, min(SHARD_ITEMS, ceil(len(items) / settings.workers)))
    read = partial(_with_features, work=work, stores=stores)
    results = cluster.spread(read, shards, settings.max_failures) if cluster else map(read, shards)
    with stage(name, len(items)) as bar:
        done = 0
        for size, result in results:
            bar.show(done := done + size)
            yield result


def _with_features[T](shard: pa.Table, work: Callable[[pa.Table, Features], T], stores: Stores) -> tuple[int, T]:
    return len(shard), work(shard, shard_features(shard, stores))
