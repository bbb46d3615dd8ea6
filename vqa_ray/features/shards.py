"""The two steps of extraction, on one shard of inputs. A bad input is a row with an error, never a raise."""

import os
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from threading import local
from typing import Any

import numpy as np
import pyarrow as pa

from vqa_ray.config import ImageFeatures
from vqa_ray.encoders import Encoder, Tokens
from vqa_ray.errors import MediaError
from vqa_ray.features.keys import MIRRORED, content_key
from vqa_ray.features.stream import Stream
from vqa_ray.media.files import read_each
from vqa_ray.media.isolated import IsolatedDecoder, Late, Starved
from vqa_ray.media.limits import WIDEST
from vqa_ray.storage import place

ENCODED = pa.schema({"key": pa.string(), "error": pa.string(), "undecodable": pa.bool_()})
"""An `undecodable` file's error lies in its bytes, and would come again."""
DECODED = ENCODED.append(pa.field("input", pa.large_binary()))


SHARD_PIXELS = 512 * 224**2
SHARD_TEXTS = 4096

_THREAD = local()


def shard_limits(stream: Stream) -> tuple[int, int]:
    """The fewest inputs that are worth a shard, and the most whose frames should be in memory together."""
    most = SHARD_PIXELS // (picture.frames * picture.size**2) if (picture := stream.picture) else SHARD_TEXTS
    return max(1, min(most, SHARD_TEXTS) // 32), max(1, most)


def shards_of(sources: Mapping[str, str], size: int) -> list[pa.Table]:
    """Tables of up to `size` keys, each with its path or text. Those are bytes, as a path need not be UTF-8."""
    rows = [{"key": key, "source": source.encode(errors="surrogateescape")} for key, source in sources.items()]
    return [pa.Table.from_pylist(rows[start : start + size]) for start in range(0, len(rows), size)]


def decode_shard(shard: pa.Table, stream: Stream, seconds: float) -> pa.Table:
    """`DECODED` rows from one of `shards_of`. A file has so many `seconds`, and one more for each MiB."""
    keys, sources = shard["key"].to_pylist(), shard["source"].to_pylist()
    if not (picture := stream.picture):
        return pa.Table.from_pylist([{"key": k, "input": text} for k, text in zip(keys, sources, strict=True)], DECODED)
    contents = read_each([place(os.fsdecode(source)) for source in sources])
    return pa.Table.from_pylist(list(map(partial(_decoded, picture, seconds), keys, contents, strict=True)), DECODED)


def _decoded(picture: ImageFeatures, seconds: float, key: str, content: bytes | MediaError) -> dict[str, Any]:
    if isinstance(content, MediaError):
        return {"key": key, "error": str(content)}
    if content_key(content) != key.removesuffix(MIRRORED):
        return {"key": key, "error": "the file changed while the job ran"}
    try:
        pixels = _decode(content, picture, seconds + len(content) // 2**20)
    except MediaError as error:
        return {"key": key, "error": str(error), "undecodable": not isinstance(error, Starved)}
    if key.endswith(MIRRORED):
        pixels = np.frombuffer(pixels, np.uint8).reshape(-1, picture.size, 3)[:, ::-1].tobytes()
    return {"key": key, "input": pixels}


def _decode(content: bytes, picture: ImageFeatures, seconds: float) -> bytes:
    with suppress(Late):  # The node may have stalled, and the file is about to be blamed for good.
        return decoder()(content, picture, seconds)
    return decoder()(content, picture, seconds)


def decoder() -> IsolatedDecoder:
    """This thread's, which ends with it."""
    if not hasattr(_THREAD, "decoder"):
        _THREAD.decoder = IsolatedDecoder(WIDEST)
    return _THREAD.decoder


def encode_shard(shard: pa.Table, encoder: Encoder) -> tuple[pa.Table, dict[str, Tokens]]:
    """From `DECODED` rows to `ENCODED` rows, and the features by key."""
    features: dict[str, Tokens] = {}
    errors = dict(zip(shard["key"].to_pylist(), shard["error"].to_pylist(), strict=True))
    if inputs := {key: data.as_buffer() for key, data in zip(errors, shard["input"], strict=True) if data.is_valid}:
        features = dict(zip(inputs, encoder(list(inputs.values())), strict=True))
        for key in [key for key, tokens in features.items() if not np.isfinite(tokens).all()]:
            errors[key] = "its features overflow float16"
            del features[key]
    return pa.table([list(errors), list(errors.values()), shard["undecodable"]], schema=ENCODED), features
