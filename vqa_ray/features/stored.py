"""Goes through stored features a shard at a time, so that memory does not grow with their number."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from vqa_ray.features.store import FeatureStore
from vqa_ray.features.table import Features, FeatureTable

SHARD_BYTES = 64 * 2**20


def stored_shards(items: pa.Table, stores: Mapping[str, FeatureStore], size: int) -> Iterator[pa.Table]:
    """Up to `size` of `items` at a time, with the file of each store that holds each one's `media_key`."""
    files, item_bytes = {}, 0.0
    for name, store in stores.items():
        listing = store.listing()
        places = pc.index_in(items["media_key"], pa.chunked_array(listing.values(), pa.string()))
        if places.null_count:
            raise store.lacking(places.null_count)
        ends = np.cumsum([len(keys) for keys in listing.values()])
        files[name] = pa.array([bytes(path) for path in listing]), np.searchsorted(ends, places.to_numpy(), "right")
        item_bytes += sum(path.stat().st_size for path in listing) / ends[-1]
    # In storage order, a shard reads few files.
    order = np.lexsort([np.arange(len(items)), *(numbers for _, numbers in files.values())])
    size = max(1, min(size, int(SHARD_BYTES / max(item_bytes, 1))))
    for start in range(0, len(order), size):
        shard = items.take(rows := order[start : start + size])
        for name, (paths, numbers) in files.items():
            shard = shard.append_column(f"{name}_file", paths.take(numbers[rows]))
        yield shard


def shard_features(shard: pa.Table, stores: Mapping[str, FeatureStore]) -> Features:
    keys, features = shard["media_key"].to_pylist(), {}
    for name, store in stores.items():
        files = shard[f"{name}_file"].to_pylist()
        paths = {file: Path(os.fsdecode(file)) for file in set(files)}
        tokens = dict(store.read(keys, {key: paths[file] for key, file in zip(keys, files, strict=True)}))
        features[name] = FeatureTable.of([tokens[key] for key in keys])
    return features
