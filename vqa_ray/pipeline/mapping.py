"""Runs a model over shards on Ray Data."""

import warnings
from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa
import ray.data
from cachetools.func import ttl_cache
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from vqa_ray.pipeline import nodes
from vqa_ray.pipeline.failures import MAX_RETRIES, failure, silence
from vqa_ray.pipeline.hardware import Hardware

LOOKING_INTERVAL_S = 0.5

Prepare = Callable[[pa.Table], pa.Table]
Compute = Callable[[pa.Table, bool], pa.Table]
"""Takes a prepared shard, and whether to use the GPU."""


def map_shards(
    name: str,
    shards: Sequence[pa.Table],
    hardware: Hardware,
    compute: Compute,
    prepare: Prepare | None = None,
    gpu_threads: int = 1,
) -> Iterator[pa.Table]:
    """The result for each of `shards`, as it ends. `prepare` runs on CPUs, and `compute` on GPUs if there are any."""
    silence("ray.data")
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    # Ray would retry a task that crashes for ever, and has only deprecated ways to limit or place tasks.
    warnings.filterwarnings("ignore", "`ray_remote_args(_fn)?` is deprecated")
    task = {"batch_size": None, "batch_format": "pyarrow", "num_cpus": 1, "max_retries": MAX_RETRIES}

    data = ray.data.from_arrow(list(shards))
    if hardware.gpu:
        if prepare:
            data = data.map_batches(prepare_shard, fn_args=[prepare], ray_remote_args_fn=_beside_a_gpu, **task)
        data = data.map_batches(
            GpuWorker,
            fn_constructor_args=[compute],
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=hardware.gpus, enable_true_multi_threading=True),
            max_concurrency=gpu_threads,
            batch_size=len(shards[0]),
            batch_format="pyarrow",
            num_cpus=0,  # So that the actors can never starve the tasks that feed them.
            num_gpus=1,
            max_task_retries=MAX_RETRIES,
        )
    else:
        # Each core prepares and then computes: none waits for another, and frames never leave the process.
        data = data.map_batches(_on_one_core, fn_args=[prepare, compute], **task)
    try:
        yield from data.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)
    except ray.exceptions.RayError as error:
        raise failure(f"{name} failed", error) from error


def _beside_a_gpu() -> dict[str, object]:
    """Those CPUs are paid for already, and their frames need not cross the network. Left alone, Ray avoids them."""
    if not (idle := _idle_beside_gpus()):
        return {}
    idle[node := max(idle, key=idle.__getitem__)] -= 1
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=True, _spill_on_unavailable=True)}


@ttl_cache(ttl=LOOKING_INTERVAL_S)
def _idle_beside_gpus() -> dict[str, int]:
    """The idle CPUs of each node that has both."""
    idle = nodes.idle_cpus()
    both = (node["NodeID"] for node in nodes.living() if {"CPU", "GPU"} <= node["Resources"].keys())
    return {node: idle.get(node, 0) for node in both}


def prepare_shard(shard: pa.Table, prepare: Prepare) -> pa.Table:
    return prepare(shard)


class GpuWorker:
    def __init__(self, compute: Compute) -> None:
        self.compute = compute  # It loads its model when called: an error here would only restart the actor.

    def __call__(self, shard: pa.Table) -> pa.Table:
        return self.compute(shard, True)


def _on_one_core(shard: pa.Table, prepare: Prepare | None, compute: Compute) -> pa.Table:
    return compute(prepare(shard) if prepare else shard, False)
