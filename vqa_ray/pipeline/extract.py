"""Encodes what the feature store lacks."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from vqa_ray.config import Job
from vqa_ray.features.dataset import Dataset
from vqa_ray.features.inputs import Inputs
from vqa_ray.features.store import FeatureStore, stores_of
from vqa_ray.features.stream import Stream, Streams
from vqa_ray.pipeline.encode import encode
from vqa_ray.pipeline.undecodable import undecodable
from vqa_ray.progress import stage
from vqa_ray.storage import place
from vqa_ray.workspace import Workspace

if TYPE_CHECKING:  # So that the GPU tests can run where Ray is not installed.
    from vqa_ray.pipeline.cluster import Cluster

# Up to these, this process ends sooner than a cluster would.
FEW_FILES, FEW_TEXTS = 32, 1024
# And up to these, sooner than a private Ray on the same cores, which takes a quarter of a minute to start its workers.
SOME_FRAMES, SOME_TEXTS = 20_000, 100_000


def extract(
    dataset: Dataset,
    streams: Streams,
    workspace: Workspace,
    cluster: Cluster,
    job: Job,
    here: bool = False,
) -> tuple[Dataset, dict[str, Any]]:
    """`dataset` less the examples that have no features, and an account of the work."""
    encoded: dict[str, set[str]] = {}
    for name, store in stores_of(streams, workspace).items():
        inputs = Inputs.of(dataset.examples, name, store.stream)
        encoded[name], errors = encode_missing(name, inputs.sources, store, workspace, cluster, job, here)
        dataset = dataset.without_inputs(inputs, errors)
    return dataset, account(dataset, streams, encoded)


def account(dataset: Dataset, streams: Streams, encoded: Mapping[str, set[str]]) -> dict[str, Any]:
    """What became of the files, texts and examples, given the keys that each stream `encoded` just now."""
    files = len(dataset.examples["media"].unique())
    new = len(set().union(*(keys for name, keys in encoded.items() if streams[name].picture)))
    result: dict[str, Any] = {"features": {"encoded": new, "reused": files - new, "failed": len(dataset.failures)}}
    for name in [name for name in streams if name != "media"]:
        keys, new_keys = Inputs.of(dataset.examples, name, streams[name]).sources.keys(), encoded.get(name, set())
        result[f"{name}_features"] = {"encoded": len(new_keys), "reused": len(keys - new_keys)}
    return result | {"examples": dataset.counts, "failures": dataset.listed_failures}


def outstanding(
    sources: Mapping[str, str], store: FeatureStore, workspace: Workspace, job: Job
) -> tuple[dict[str, str], dict[str, str]]:
    """Those of `sources` that remain to be encoded, and the error of each that is known to be undecodable."""
    stored = store.locate()
    missing = {key: source for key, source in sources.items() if key not in stored}
    errors = undecodable(store.stream, job.media_seconds, workspace).find(missing) if missing else {}
    return {key: source for key, source in missing.items() if key not in errors}, errors


def encode_missing(
    name: str,
    sources: Mapping[str, str],
    store: FeatureStore,
    workspace: Workspace,
    cluster: Cluster,
    job: Job,
    here: bool = False,
) -> tuple[set[str], dict[str, str]]:
    """Of `sources`, paths or texts by key, the keys that were stored just now, and the error of each that failed.

    With `here`, a few are encoded in this process even if there is a cluster.
    """
    missing, errors = outstanding(sources, store, workspace, job)
    if not missing:
        return set(), errors
    bad = undecodable(store.stream, job.media_seconds, workspace)
    if _is_sooner_here(len(missing), store.stream, cluster, here):
        from vqa_ray.devices import local_device  # A run with nothing to do loads no torch.
        from vqa_ray.features.local import encode_here

        notes = [f"here, on {local_device(gpu := cluster.device == 'auto')}"]
        shards = encode_here(missing, store, gpu, job, cluster.own_cpus)
    else:
        notes = []
        if store.stream.picture:
            cluster.check_reaches(place(next(iter(missing.values()))))
        shards = encode(missing, replace(store, stream=store.stream.published(workspace)), cluster.hardware, job)
    with stage(f"encode {name.replace('_', ' ')}", len(missing)) as bar:
        done = 0
        for shard in shards:
            failed = shard.filter(shard["error"].is_valid()).to_pylist()
            errors |= {row["key"]: row["error"] for row in failed}
            bad.add({row["key"]: row["error"] for row in failed if row["undecodable"]})
            bar.show(done := done + len(shard), "; ".join(notes + [f"{len(errors)} failed"] * bool(errors)))
    return missing.keys() - errors.keys(), errors


def _is_sooner_here(count: int, stream: Stream, cluster: Cluster, here: bool) -> bool:
    if cluster.device == "gpu":
        return False
    if cluster.is_this_machine:
        return count * stream.frames <= SOME_FRAMES if stream.picture else count <= SOME_TEXTS
    return here and count <= (FEW_FILES if stream.picture else FEW_TEXTS)
