"""The two steps of extraction, on one shard of inputs. A bad input is a row with an error, never a raise."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from vqa_ray.encoders import Encoder
from vqa_ray.errors import MediaError
from vqa_ray.features.keys import MIRRORED, content_key
from vqa_ray.features.store import FeatureStore
from vqa_ray.features.stream import Stream
from vqa_ray.media.files import read_media

DECODED = pa.schema({"key": pa.string(), "input": pa.large_binary(), "error": pa.string()})
ENCODED = pa.schema({"key": pa.string(), "error": pa.string()})


def shards_of(sources: Mapping[str, str], size: int) -> list[pa.Table]:
    """Tables of up to `size` keys, each with its path or text. Those are bytes, as a path need not be UTF-8."""
    rows = [{"key": key, "source": source.encode(errors="surrogateescape")} for key, source in sources.items()]
    return [pa.Table.from_pylist(rows[start : start + size]) for start in range(0, len(rows), size)]


def decode_shard(shard: pa.Table, stream: Stream) -> pa.Table:
    """`DECODED` rows from one of `shards_of`."""
    rows = []
    for key, source in zip(shard["key"].to_pylist(), shard["source"].to_pylist(), strict=True):
        try:
            content = read_media(Path(os.fsdecode(source))) if stream.picture else source
            if content_key(content) != key.removesuffix(MIRRORED):
                raise MediaError("the file changed while the job ran")
            rows.append({"key": key, "input": stream.decode(content, key.endswith(MIRRORED))})
        except MediaError as error:
            rows.append({"key": key, "error": str(error)})
    return pa.Table.from_pylist(rows, DECODED)


def encode_shard(shard: pa.Table, encoder: Encoder, store: FeatureStore) -> pa.Table:
    """Stores the features of `DECODED` rows, and gives `ENCODED` rows."""
    errors = dict(zip(shard["key"].to_pylist(), shard["error"].to_pylist(), strict=True))
    if inputs := {key: data.as_buffer() for key, data in zip(errors, shard["input"], strict=True) if data.is_valid}:
        features = dict(zip(inputs, encoder(list(inputs.values())), strict=True))
        for key in [key for key, tokens in features.items() if not np.isfinite(tokens).all()]:
            errors[key] = "its features overflow float16"
            del features[key]
        store.append(features)
    return pa.table([list(errors), list(errors.values())], schema=ENCODED)
