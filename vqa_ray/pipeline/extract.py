"""Encodes what the feature store lacks."""

from collections.abc import Mapping
from typing import Any, get_args

from vqa_ray.config import Precision, Split
from vqa_ray.features.dataset import Dataset
from vqa_ray.features.store import FeatureStore, stores_of
from vqa_ray.features.stream import Streams
from vqa_ray.pipeline.cluster import Cluster
from vqa_ray.pipeline.encode import encode, encode_here
from vqa_ray.progress import stage
from vqa_ray.workspace import Workspace


def extract(
    dataset: Dataset, streams: Streams, workspace: Workspace, cluster: Cluster, precision: Precision
) -> tuple[Dataset, dict[str, Any]]:
    """`dataset` less the examples that have no features, and an account of the work."""
    encoded: dict[str, set[str]] = {}
    for column, store in stores_of(streams, workspace).items():
        keys = dataset.examples[f"{column}_key"].to_pylist()
        sources = dataset.examples["path" if store.stream.reads_files else column].to_pylist()
        by_key = dict(zip(keys, sources, strict=True))
        encoded[column], errors = encode_missing(f"encode {column}", by_key, store, cluster, precision)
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


def encode_missing(
    name: str, sources: Mapping[str, str], store: FeatureStore, cluster: Cluster, precision: Precision, few: int = 0
) -> tuple[set[str], dict[str, str]]:
    """Of `sources`, paths or texts by key, the keys that were stored just now, and the error of each that failed.

    A `few` are encoded without Ray.
    """
    stored = store.locate()
    missing = {key: source for key, source in sources.items() if key not in stored}
    errors = {}
    if missing:
        if len(missing) <= few and cluster.device != "gpu":
            outcomes = encode_here(missing, store, cluster.device == "auto", precision)
        else:
            outcomes = encode(missing, store, cluster.hardware, precision)
        store.describe()
        with stage(name, len(missing)) as bar:
            for done, (key, error) in enumerate(outcomes, 1):
                if error:
                    errors[key] = error
                bar.show(done, f"{len(errors)} failed" if errors else None)
    return missing.keys() - errors.keys(), errors
