"""Runs decoding and encoding on Ray Data."""

import warnings
from collections.abc import Iterator, Mapping
from functools import lru_cache
from math import ceil

import pyarrow as pa
import ray.data

from vqa_ray.config import ImageFeatures, Precision
from vqa_ray.encoders import Encoder
from vqa_ray.errors import UserError
from vqa_ray.features.shards import decode_shard, encode_shard
from vqa_ray.features.store import FeatureStore
from vqa_ray.features.stream import Stream
from vqa_ray.pipeline.cluster import root_cause, silence
from vqa_ray.pipeline.hardware import Hardware

# A shard is one task and one Parquet file: all that a lost worker can cost.
SHARD_PIXELS = 512 * 224**2
SHARD_TEXTS = 4096
SHARDS_PER_WORKER = 12
MAX_RETRIES = 5


def encode(
    sources: Mapping[str, str], store: FeatureStore, hardware: Hardware, precision: Precision
) -> Iterator[tuple[str, str | None]]:
    """Stores the features of `sources`, paths or texts by key. Gives each key as it ends, with any error."""
    silence("ray.data")
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False

    rows = [{"key": key, "source": source} for key, source in sources.items()]
    size = _shard_size(store.stream, len(rows), hardware.gpus if hardware.gpu else hardware.cpus)
    shards = ray.data.from_arrow([pa.Table.from_pylist(rows[at : at + size]) for at in range(0, len(rows), size)])
    # Ray would retry a file that crashes the decoder for ever, and has only this deprecated way to say otherwise.
    warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
    task = {"batch_size": None, "batch_format": "pyarrow", "num_cpus": 1, "max_retries": MAX_RETRIES}
    if hardware.gpu:
        outcomes = shards.map_batches(decode_shard, fn_args=[store.stream], **task).map_batches(
            GpuEncoder,
            fn_constructor_args=[store, precision],
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=hardware.gpus),
            batch_size=size,
            batch_format="pyarrow",
            num_cpus=0,  # So that the actors can never starve the decoders that feed them.
            num_gpus=1,
        )
    else:
        # Each core decodes and then encodes: none waits for another, and frames never leave the process.
        outcomes = shards.map_batches(_on_one_core, fn_args=[store, precision], **task)
    try:
        for batch in outcomes.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            yield from zip(batch["key"].to_pylist(), batch["error"].to_pylist(), strict=True)
    except ray.exceptions.RayError as error:
        raise UserError(f"extraction failed: {root_cause(error)}") from error


class GpuEncoder:
    def __init__(self, store: FeatureStore, precision: Precision) -> None:
        self.store, self.precision = store, precision

    def __call__(self, shard: pa.Table) -> pa.Table:
        # Loaded here: an error in an actor's constructor would only restart the actor.
        return encode_shard(shard, _encoder(self.store.stream, True, self.precision), self.store)


def _on_one_core(shard: pa.Table, store: FeatureStore, precision: Precision) -> pa.Table:
    return encode_shard(decode_shard(shard, store.stream), _encoder(store.stream, False, precision), store)


@lru_cache(maxsize=1)
def _encoder(stream: Stream, gpu: bool, precision: Precision) -> Encoder:
    """Ray reuses worker processes, so each loads the model once."""
    return stream.encoder(gpu, precision)


def _shard_size(stream: Stream, inputs: int, workers: int) -> int:
    """Small enough for memory and for the workers to end together, and otherwise as large as can be."""
    settings = stream.settings
    most = SHARD_PIXELS // (settings.frames * settings.size**2) if isinstance(settings, ImageFeatures) else SHARD_TEXTS
    return max(1, most // 32, min(most, ceil(inputs / (workers * SHARDS_PER_WORKER))))
