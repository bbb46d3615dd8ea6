"""Extraction in this process, for work that ends before Ray would have paid for its start."""

from collections.abc import Iterator, Mapping
from itertools import chain

import pyarrow as pa
import torch

from vqa_ray.config import Job
from vqa_ray.devices import keep_freed_memory, use_threads
from vqa_ray.encoders import Tokens
from vqa_ray.features.shards import decode_shard, decoder, encode_shard, shard_limits, shards_of
from vqa_ray.features.store import FeatureStore
from vqa_ray.storage.files import ahead

PARTS = 24
"""The features are stored in about so many, of which a killed process loses one."""


def encode_here(sources: Mapping[str, str], store: FeatureStore, gpu: bool, job: Job, cores: int) -> Iterator[pa.Table]:
    """Stores the features of `sources`, paths or texts by key. Gives `ENCODED` rows as they end.

    Each core decodes and encodes a small shard at a time, with the one copy of the encoder.
    """
    stream, (least, most) = store.stream, shard_limits(store.stream)
    store.describe()
    keep_freed_memory()
    if stream.picture:
        decoder()  # Its process starts while the encoder loads.
    else:  # Texts of one length are encoded together.
        sources = dict(sorted(sources.items(), key=lambda source: len(source[1])))
    encoder = stream.encoder(gpu, job.precision)

    def encoded(shard: pa.Table) -> tuple[pa.Table, dict[str, Tokens]]:
        return encode_shard(decode_shard(shard, stream, job.media_seconds), encoder)

    def on_one_core(shard: pa.Table) -> tuple[pa.Table, dict[str, Tokens]]:
        use_threads(1)
        return encoded(shard)

    # The first has all the cores: it may be the only one, and a tokenizer sets itself up in its first call.
    shards, unsaved = shards_of(sources, least), dict[str, Tokens]()
    others = ahead(on_one_core if cores > 1 else encoded, shards[1:], cores, 2 * cores)
    try:
        for rows, features in chain(map(encoded, shards[:1]), others):
            unsaved |= features
            if len(unsaved) >= min(most, len(sources) / PARTS):
                store.append(unsaved)
                unsaved = {}
            yield rows
    except KeyboardInterrupt:
        store.append(unsaved)
        raise
    store.append(unsaved)
    torch.cuda.empty_cache()  # Training's workers are other processes.
