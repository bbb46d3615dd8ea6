"""Runs a trained model on stored features, on Ray Data or in this process."""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from math import ceil
from pathlib import Path

import numpy as np
import pyarrow as pa
import ray
from torch import nn

from vqa_ray.devices import local_device
from vqa_ray.encoders import Tokens
from vqa_ray.features.store import FeatureStore
from vqa_ray.features.table import FeatureTable
from vqa_ray.pipeline.cluster import Cluster
from vqa_ray.pipeline.prediction_cache import SCHEMA
from vqa_ray.tasks.task import PREDICT_BATCH, Task, predict

SHARDS_PER_WORKER = 4
SHARD_FILES_HERE = 64


@dataclass(frozen=True)
class Inference:
    task: Task
    model: nn.Module
    media: FeatureStore
    shared: Mapping[str, Tokens]
    """The features, by stream, of what is the same for every file: the question."""

    def __call__(self, shard: pa.Table, gpu: bool) -> pa.Table:
        """The prediction cache's rows for a `shard` of keys, each with the store's file that holds it."""
        files = dict(zip(shard["key"].to_pylist(), map(Path, shard["file"].to_pylist()), strict=True))
        keys, tokens = zip(*self.media.read(files, files), strict=True)
        same = np.zeros(len(keys), np.int64)
        features = {column: FeatureTable.of([given]).take(same) for column, given in self.shared.items()}
        predictions = predict(
            self.task, self.model.to(local_device(gpu)), features | {"media": FeatureTable.of(tokens)}
        )
        return pa.table([list(keys), list(map(json.dumps, predictions))], schema=SCHEMA)

    def here(self, keys: Collection[str], gpu: bool) -> Iterator[pa.Table]:
        return (self(shard, gpu) for shard in self._shards(keys, SHARD_FILES_HERE))

    def on_cluster(self, keys: Collection[str], cluster: Cluster) -> Iterator[pa.Table]:
        from vqa_ray.pipeline.mapping import map_shards  # Ray Data takes a second to import.

        hardware = cluster.hardware
        shards = self._shards(keys, min(PREDICT_BATCH, ceil(len(keys) / (hardware.workers * SHARDS_PER_WORKER))))
        # The model itself travels, so every worker has the one version whatever the registry says meanwhile.
        yield from map_shards("prediction", shards, hardware, partial(_infer, inference=ray.put(self)))

    def _shards(self, keys: Collection[str], size: int) -> list[pa.Table]:
        files = self.media.locate()
        ordered = sorted(keys, key=files.__getitem__)  # So that a shard reads few of the store's files.
        parts = (ordered[start : start + size] for start in range(0, len(ordered), size))
        return [pa.table({"key": part, "file": [str(files[key]) for key in part]}) for part in parts]


def _infer(shard: pa.Table, gpu: bool, inference: "ray.ObjectRef") -> pa.Table:
    return _fetch(inference)(shard, gpu)


@lru_cache(maxsize=1)
def _fetch(inference: "ray.ObjectRef") -> Inference:
    return ray.get(inference)
