"""Decodes and encodes inputs into the feature store, on Ray Data or in this process."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache, partial
from math import ceil

import pyarrow as pa

from vqa_ray.config import Precision
from vqa_ray.encoders import Encoder
from vqa_ray.features.shards import decode_shard, encode_shard, shards_of
from vqa_ray.features.store import FeatureStore
from vqa_ray.features.stream import Stream
from vqa_ray.pipeline.hardware import Hardware

# A shard is one task and one Parquet file: all that a lost worker can cost.
SHARD_PIXELS = 512 * 224**2
SHARD_TEXTS = 4096
SHARDS_PER_WORKER = 12

Outcomes = Iterator[tuple[str, str | None]]
"""Each key as it ends, with any error."""


def encode(sources: Mapping[str, str], store: FeatureStore, hardware: Hardware, precision: Precision) -> Outcomes:
    """Stores the features of `sources`, paths or texts by key."""
    from vqa_ray.pipeline.mapping import map_shards  # Ray Data takes a second to import.

    shards = shards_of(sources, _shard_size(store.stream, len(sources), hardware.workers))
    compute = partial(_encode, store=store, precision=precision)
    return _outcomes(map_shards("extraction", shards, hardware, compute, partial(decode_shard, stream=store.stream)))


def encode_here(sources: Mapping[str, str], store: FeatureStore, gpu: bool, precision: Precision) -> Outcomes:
    shards = shards_of(sources, _shard_size(store.stream, len(sources), 1))
    return _outcomes(_encode(decode_shard(shard, store.stream), gpu, store, precision) for shard in shards)


def _outcomes(shards: Iterable[pa.Table]) -> Outcomes:
    for shard in shards:
        yield from zip(shard["key"].to_pylist(), shard["error"].to_pylist(), strict=True)


def _encode(shard: pa.Table, gpu: bool, store: FeatureStore, precision: Precision) -> pa.Table:
    # Loaded only for a file that decodes: the same bad files come back every night.
    return encode_shard(shard, lambda inputs: _encoder(store.stream, gpu, precision)(inputs), store)


@lru_cache(maxsize=1)
def _encoder(stream: Stream, gpu: bool, precision: Precision) -> Encoder:
    """Ray reuses worker processes, so each loads the model once."""
    return stream.encoder(gpu, precision)


def _shard_size(stream: Stream, inputs: int, workers: int) -> int:
    """Small enough for memory and for the workers to end together, and otherwise as large as can be."""
    most = SHARD_PIXELS // (picture.frames * picture.size**2) if (picture := stream.picture) else SHARD_TEXTS
    return max(1, most // 32, min(most, ceil(inputs / (workers * SHARDS_PER_WORKER))))
