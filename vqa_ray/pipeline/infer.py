"""Runs a trained model on stored features, on Ray Data or in this process."""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from math import ceil

import numpy as np
import pyarrow as pa
import ray
from torch import nn

from vqa_ray.devices import local_device
from vqa_ray.features.store import FeatureStore
from vqa_ray.features.stored import shard_features, stored_shards
from vqa_ray.features.table import Features, take
from vqa_ray.pipeline.cluster import Cluster
from vqa_ray.tasks.task import PREDICT_BATCH, Task, predict

SHARDS_PER_WORKER = 4
SHARD_FILES_HERE = 64


@dataclass(frozen=True)
class Inference:
    task: Task
    model: nn.Module
    media: Mapping[str, FeatureStore]
    asked: pa.Table
    """The one example that is put to every file."""
    shared: Features
    """The features of its texts."""

    def __call__(self, shard: pa.Table, gpu: bool) -> pa.Table:
        """The `key` and the prediction, as `json`, of each of one of `stored_shards`."""
        keys, same = shard["media_key"].to_pylist(), np.zeros(len(shard), np.int64)
        features = take(self.shared, same) | shard_features(shard, self.media)
        predictions = predict(self.task, self.model.to(local_device(gpu)), self.asked.take(same), features)
        return pa.table({"key": keys, "json": list(map(json.dumps, predictions))})

    def here(self, keys: Collection[str], gpu: bool) -> Iterator[pa.Table]:
        return (self(shard, gpu) for shard in self._shards(keys, SHARD_FILES_HERE))

    def on_cluster(self, keys: Collection[str], cluster: Cluster) -> Iterator[pa.Table]:
        from vqa_ray.pipeline.mapping import map_shards  # Ray Data takes a second to import.

        hardware = cluster.hardware
        shards = self._shards(keys, min(PREDICT_BATCH, ceil(len(keys) / (hardware.workers * SHARDS_PER_WORKER))))
        # The model itself travels, so every worker has the one version whatever the registry says meanwhile.
        yield from map_shards("prediction", shards, hardware, partial(_infer, inference=ray.put(self)))

    def _shards(self, keys: Collection[str], size: int) -> list[pa.Table]:
        return list(stored_shards(pa.table({"media_key": sorted(keys)}), self.media, size))


def _infer(shard: pa.Table, gpu: bool, inference: ray.ObjectRef) -> pa.Table:
    return _fetch(inference)(shard, gpu)


@lru_cache(maxsize=1)
def _fetch(inference: ray.ObjectRef) -> Inference:
    return ray.get(inference)
