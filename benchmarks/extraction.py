"""The `caption` job's extraction, once warm, beside its bare encoder on all cores.

Ours reads, hashes, decodes, encodes and stores. The bare encoder gets frames that are already in memory, and
takes the faster of one process on all cores and one process on each core.
"""

from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from itertools import repeat
from multiprocessing import get_context
from multiprocessing.util import Finalize
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import torch

from benchmarks import footage
from benchmarks.jobs import cosine, job_of
from benchmarks.timing import CORES, Work, check, race, report
from vqa_ray.config import Job
from vqa_ray.devices import keep_freed_memory
from vqa_ray.encoders import Encoder
from vqa_ray.encoders.weights import pin
from vqa_ray.features.keys import content_key
from vqa_ray.features.local import encode_here
from vqa_ray.features.store import FeatureStore
from vqa_ray.features.stream import Stream
from vqa_ray.media.files import read_media
from vqa_ray.pipeline.cluster import Cluster
from vqa_ray.pipeline.encode import encode

CLIPS_PER_CORE = 12


@cache
def loaded(stream: Stream) -> Encoder:
    keep_freed_memory()
    return stream.encoder(False, "auto")


def ours(on_ray: bool, job: Job, stream: Stream, paths: list[Path]) -> Work:
    sources, cluster = {content_key(read_media(path)): str(path) for path in paths}, Cluster("cpu")
    Finalize(None, cluster.__exit__, exitpriority=100)

    def work() -> np.ndarray:
        with TemporaryDirectory() as folder:
            store = FeatureStore(Path(folder), stream)
            if on_ray:
                list(encode(sources, store, cluster.hardware, job))
            else:
                loaded(stream)
                list(encode_here(sources, store, False, job, CORES))
            stored = dict(store.read(sources))
        return np.array([stored[key] for key in sources])

    return work


def encoded(stream: Stream, inputs: list[bytes], threads: int) -> np.ndarray:
    torch.set_num_threads(threads)
    return np.array(loaded(stream)(inputs))


def bare(processes: int, stream: Stream, paths: list[Path]) -> Work:
    inputs = [stream.decode(read_media(path)) for path in paths]
    if processes == 1:
        return partial(encoded, stream, inputs, CORES)
    pool, shares = ProcessPoolExecutor(processes, get_context("spawn")), np.split(np.array(inputs, object), CORES)
    Finalize(None, pool.shutdown, exitpriority=100)
    return lambda: np.concatenate([*pool.map(encoded, repeat(stream), shares, repeat(1))])


def measure(options: Namespace) -> None:
    job = job_of("caption")
    extractors = {"threads": partial(bare, 1), "processes": partial(bare, CORES)}
    extractors |= {"in process": partial(ours, False, job), "on Ray Data": partial(ours, True, job)}
    with TemporaryDirectory() as folder:
        paths = footage.distinct_copies(options.clips, Path(folder), CORES * CLIPS_PER_CORE)
        given = Stream(job.features, pin(job.features.encoder)), paths
        laps = race({name: partial(side, *given) for name, side in extractors.items()}, len(paths), options.rounds)
    peer = max(laps.pop("threads"), laps.pop("processes"), key=lambda side: median(side.rates))
    for name, own in laps.items():
        check((alike := cosine(own.output, peer.output)) > 0.999, f"a cosine of {alike:.4f}")
        report(f"warm extraction, {name}", "clips/s", own, "the bare encoder", peer)
