"""Decodes and encodes inputs into the feature store, on Ray Data."""

from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from math import ceil
from pathlib import Path
from threading import Lock

import pyarrow as pa

from vqa_ray.config import Job, Precision
from vqa_ray.encoders import Encoder
from vqa_ray.errors import UserError
from vqa_ray.features.shards import decode_shard, encode_shard, shard_limits, shards_of
from vqa_ray.features.store import FeatureStore
from vqa_ray.features.stream import Stream
from vqa_ray.pipeline.hardware import Hardware

SHARDS_PER_WORKER = 12
COMPILED_FRAMES = 400_000
"""For each GPU: at least a minute and a half of an H100's time, against which compiling is short."""

_ENCODING = Lock()


def encode(sources: Mapping[str, str], store: FeatureStore, hardware: Hardware, job: Job) -> Iterator[pa.Table]:
    """Stores the features of `sources`, paths or texts by key. Gives `ENCODED` rows as they end."""
    from vqa_ray.pipeline.mapping import map_shards  # Ray Data takes a second to import.

    store.describe()
    # A shard is one task and one Parquet file: all that a lost worker can cost. Small ones let workers end together.
    (least, most), share = shard_limits(store.stream), len(sources) / hardware.workers
    shards = shards_of(sources, max(least, min(most, ceil(share / SHARDS_PER_WORKER))))
    compiled = hardware.gpu and share * store.stream.frames >= COMPILED_FRAMES
    compute = partial(_encode, store=store, precision=job.precision, compiled=compiled)
    decode = partial(decode_shard, stream=store.stream, seconds=job.media_seconds)
    return map_shards("extraction", shards, hardware, compute, decode, gpu_threads=2)


def _encode(shard: pa.Table, gpu: bool, store: FeatureStore, precision: Precision, compiled: bool) -> pa.Table:
    if isinstance(store.folder, Path) and not store.folder.exists():  # The features would stay on this node's disk.
        raise UserError(f"a node that has joined does not see {store.folder}; use s3://…, or mount it on every node")
    with _ENCODING:  # Meanwhile a GPU's other thread stores its shard, and fetches the next.
        rows, features = encode_shard(shard, _encoder(store.stream, gpu, precision, compiled))
    store.append(features)
    return rows


@lru_cache(maxsize=1)
def _encoder(stream: Stream, gpu: bool, precision: Precision, compiled: bool) -> Encoder:
    """Ray reuses worker processes, so each loads the model once."""
    from vqa_ray.devices import keep_freed_memory
    from vqa_ray.encoders.compiling import Compilable, compile_layers

    keep_freed_memory()
    if isinstance(encoder := stream.encoder(gpu, precision), Compilable) and compiled:
        compile_layers(encoder.model)
    return encoder
