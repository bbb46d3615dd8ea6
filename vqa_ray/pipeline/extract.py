"""Encodes what the feature store lacks."""

from collections.abc import Mapping
from typing import Any, get_args

from vqa_ray.config import Job, Precision, Split
from vqa_ray.features.dataset import Dataset
from vqa_ray.features.store import FeatureStore, stores_of
from vqa_ray.features.stream import Streams, pin_streams
from vqa_ray.pipeline.cluster import Cluster
from vqa_ray.progress import stage
from vqa_ray.workspace import Workspace


def extract_job(job: Job, workspace: Workspace) -> dict[str, Any]:
    dataset = Dataset.read(job, workspace)
    with Cluster(job.device) as cluster:
        dataset, result = extract(dataset, pin_streams(job), workspace, cluster, job.precision)
    dataset.check_losses(job.data.max_lost_share, **result)
    return result


def extract(
    dataset: Dataset, streams: Streams, workspace: Workspace, cluster: Cluster, precision: Precision
) -> tuple[Dataset, dict[str, Any]]:
    """`dataset` less the examples that have no features, and an account of the work."""
    encoded: dict[str, set[str]] = {}
    for column, store in stores_of(streams, workspace).items():
        keys = dataset.examples[f"{column}_key"].to_pylist()
        sources = dataset.examples["path" if store.stream.reads_files else column].to_pylist()
        stored = store.stored_keys()
        missing = {key: source for key, source in zip(keys, sources, strict=True) if key not in stored}
        errors = _encode(f"encode {column}", missing, store, cluster, precision) if missing else {}
        encoded[column] = missing.keys() - errors.keys()
        names = dataset.examples["media"].to_pylist()
        dataset = dataset.without_media({n: errors[key] for n, key in zip(names, keys, strict=True) if key in errors})
    return dataset, account(dataset, encoded)


def account(dataset: Dataset, encoded: Mapping[str, set[str]]) -> dict[str, Any]:
    """What became of the files, texts and examples, given the keys that each stream `encoded` just now."""
    files = len(dataset.examples["media"].unique())
    new = len(encoded["media"])
    result: dict[str, Any] = {"features": {"encoded": new, "reused": files - new, "failed": len(dataset.failures)}}
    for column in encoded.keys() - {"media"}:
        reused = set(dataset.examples[f"{column}_key"].to_pylist()) - encoded[column]
        result[f"{column}_features"] = {"encoded": len(encoded[column]), "reused": len(reused)}
    counts: dict[str, int] = {split: len(dataset.split(split)) for split in get_args(Split)}
    counts |= {"without_features": dataset.lost.total(), **dataset.left_out}
    return result | {"examples": counts, "failures": dataset.listed_failures}


def _encode(
    name: str, sources: Mapping[str, str], store: FeatureStore, cluster: Cluster, precision: Precision
) -> dict[str, str]:
    """The error of each source that failed."""
    hardware = cluster.hardware
    errors = {}
    with stage(name, len(sources)) as bar:
        from vqa_ray.pipeline.encode import encode  # Ray Data takes a second to import.

        store.describe()
        for done, (key, error) in enumerate(encode(sources, store, hardware, precision), 1):
            if error:
                errors[key] = error
            bar.show(done, f"{len(errors)} failed" if errors else None)
    return errors
