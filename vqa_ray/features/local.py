"""Extraction in this process, for work that ends before Ray would have paid for its start."""

import gc
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import batched

import pyarrow as pa
import torch

from vqa_ray.config import Job
from vqa_ray.devices import keep_freed_memory, local_device, use_threads
from vqa_ray.encoders import Encoder, Tokens
from vqa_ray.features.shards import decode_shard, decoder, encode_shard, shard_limits, shards_of
from vqa_ray.features.store import FeatureStore
from vqa_ray.storage.files import ahead

PARTS = 24
"""The features are stored in at least about so many, of which a killed process loses one."""
SHARDS_FOR_A_GPU = 8

Decode = Callable[[pa.Table], pa.Table]
Encoded = tuple[pa.Table, dict[str, Tokens]]


def encode_here(sources: Mapping[str, str], store: FeatureStore, gpu: bool, job: Job, cores: int) -> Iterator[pa.Table]:
    """Stores the features of `sources`, paths or texts by key. Gives `ENCODED` rows as they end."""
    stream, (least, most) = store.stream, shard_limits(store.stream)
    store.describe()
    keep_freed_memory()
    if stream.picture:
        decoder()  # Its process starts while the encoder loads.
    else:  # Texts of one length are encoded together.
        sources = dict(sorted(sources.items(), key=lambda source: len(source[1])))
    encoded = _on_a_gpu if local_device(gpu).type == "cuda" else _on_cores
    # Smaller for cores, so that they end together.
    size = least if encoded is _on_a_gpu else max(1, least // 4, min(least, len(sources) // (cores * PARTS)))
    decode, unsaved = partial(decode_shard, stream=stream, seconds=job.media_seconds), dict[str, Tokens]()
    try:
        for rows, features in encoded(shards_of(sources, size), decode, stream.encoder(gpu, job.precision), cores):
            unsaved |= features
            if len(unsaved) >= min(most, len(sources) / PARTS):
                store.append(unsaved)
                unsaved = {}
            yield rows
    finally:
        store.append(unsaved)
    if encoded is _on_a_gpu:  # Training's workers are other processes, and need the room.
        gc.collect()
        torch.cuda.empty_cache()


def _on_cores(shards: list[pa.Table], decode: Decode, encoder: Encoder, cores: int) -> Iterator[Encoded]:
    """Each core decodes and encodes a shard at a time, with the one copy of the encoder."""

    def on_one_core(shard: pa.Table) -> Encoded:
        if cores > 1:
            use_threads(1)
        return encode_shard(decode(shard), encoder)

    # The first has all the cores: it may be the only one, and a tokenizer sets itself up in its first call.
    yield encode_shard(decode(shards[0]), encoder)
    yield from ahead(on_one_core, shards[1:], cores, 2 * cores)


def _on_a_gpu(shards: list[pa.Table], decode: Decode, encoder: Encoder, cores: int) -> Iterator[Encoded]:
    """The cores decode, and this thread alone encodes."""
    decoded = ahead(decode, shards, cores, SHARDS_FOR_A_GPU)
    for several in batched(decoded, SHARDS_FOR_A_GPU, strict=False):
        yield encode_shard(pa.concat_tables(several), encoder)
