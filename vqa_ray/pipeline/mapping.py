"""Runs a model over shards on Ray Data."""

import warnings
from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa
import ray.data

from vqa_ray.errors import UserError
from vqa_ray.pipeline.cluster import root_cause, silence
from vqa_ray.pipeline.hardware import Hardware

MAX_RETRIES = 5

Prepare = Callable[[pa.Table], pa.Table]
Compute = Callable[[pa.Table, bool], pa.Table]
"""Takes a prepared shard, and whether to use the GPU."""


def map_shards(
    name: str, shards: Sequence[pa.Table], hardware: Hardware, compute: Compute, prepare: Prepare | None = None
) -> Iterator[pa.Table]:
    """The result for each of `shards`, as it ends. `prepare` runs on CPUs, and `compute` on GPUs if there are any."""
    silence("ray.data")
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    # Ray would retry a file that crashes the decoder for ever, and has only this deprecated way to say otherwise.
    warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
    task = {"batch_size": None, "batch_format": "pyarrow", "num_cpus": 1, "max_retries": MAX_RETRIES}

    data = ray.data.from_arrow(list(shards))
    if hardware.gpu:
        data = (data.map_batches(prepare_shard, fn_args=[prepare], **task) if prepare else data).map_batches(
            GpuWorker,
            fn_constructor_args=[compute],
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=hardware.gpus),
            batch_size=len(shards[0]),
            batch_format="pyarrow",
            num_cpus=0,  # So that the actors can never starve the tasks that feed them.
            num_gpus=1,
        )
    else:
        # Each core prepares and then computes: none waits for another, and frames never leave the process.
        data = data.map_batches(_on_one_core, fn_args=[prepare, compute], **task)
    try:
        yield from data.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)
    except ray.exceptions.RayError as error:
        raise UserError(f"{name} failed: {root_cause(error)}") from error


def prepare_shard(shard: pa.Table, prepare: Prepare) -> pa.Table:
    return prepare(shard)


class GpuWorker:
    def __init__(self, compute: Compute) -> None:
        self.compute = compute  # It loads its model when called: an error here would only restart the actor.

    def __call__(self, shard: pa.Table) -> pa.Table:
        return self.compute(shard, True)


def _on_one_core(shard: pa.Table, prepare: Prepare | None, compute: Compute) -> pa.Table:
    return compute(prepare(shard) if prepare else shard, False)
