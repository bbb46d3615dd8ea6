"""Predictions for files and folders, of which only the new ones cost any work."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from vqa_ray import __version__
from vqa_ray.config import Job
from vqa_ray.evaluation.prediction_files import Row, earlier_rows, write_predictions
from vqa_ray.features.inputs import Inputs
from vqa_ray.features.keys import content_key, file_keys
from vqa_ray.features.store import FeatureStore, stores_of
from vqa_ray.features.table import map_features
from vqa_ray.pipeline.cluster import Cluster
from vqa_ray.pipeline.extract import encode_missing
from vqa_ray.pipeline.files import check_some_usable, encode_files, named_files
from vqa_ray.pipeline.infer import Inference
from vqa_ray.pipeline.models import open_model, reconfigured
from vqa_ray.progress import stage
from vqa_ray.storage import Place
from vqa_ray.storage.ledger import Ledger
from vqa_ray.tracking.registry import Version
from vqa_ray.training.bundle import Bundle
from vqa_ray.training.predictor import Query
from vqa_ray.workspace import Workspace

# Up to these, this process ends sooner than Ray would.
FEW_TO_PREDICT = 256


def predict_files(
    reference: str,
    paths: Sequence[Place],
    workspace: Workspace,
    query: Query | None = None,
    out: Place | None = None,
    overrides: Sequence[str] = (),
) -> dict[str, Any]:
    if out:
        earlier_rows(out)
    files = named_files(paths)
    version, trained = open_model(reference, workspace)
    bundle = reconfigured(trained, overrides)
    asked = (query or Query()).example(bundle)
    question = asked["question"][0].as_py()

    cache = _cache(workspace, version, bundle.job, asked)
    with Cluster(bundle.job.device, workspace) as cluster:
        keys, unreadable = file_keys(files, workspace.hashes, cluster.spread)
        texts = cache.find(keys.values())
        new = {key: path for path, key in keys.items() if key not in texts}
        encoded, errors = _encode(new, bundle, asked, workspace, cluster) if new else (set(), {})
        for part in _predict(new.keys() - errors.keys(), bundle, asked, workspace, cluster):
            cache.add(part)
            texts |= part
    known = {key: json.loads(text) for key, text in texts.items()}

    predictions, failures, rows = [], [], list[Row]()
    blank = dict.fromkeys(next(iter(known.values()), ()))
    for path, media in files.items():
        key = keys.get(str(path), "")
        if error := unreadable.get(str(path)) or errors.get(key):
            failures.append({"media": media, "reason": error})
        else:
            predictions.append({"media": media} | known[key])
        row = {"media": media} | ({"question": question} if question else {}) | known.get(key, blank)
        rows.append(row | {"content_hash": key or None, "model": str(version), "error": error})

    done = len(new) - len(errors)
    result: dict[str, Any] = {
        "model": str(version),
        "features": {"encoded": len(encoded), "reused": len(predictions) - len(encoded), "failed": len(failures)},
        "files": {"predicted": done, "reused": len(predictions) - done, "failed": len(failures)},
        "predictions": predictions,
        "failures": failures,
    }
    check_some_usable(len(predictions), result)
    if out:
        earlier = write_predictions(rows, out)
        result |= {"out": str(out), "earlier_out": earlier and str(earlier)}
    return result


def _cache(workspace: Workspace, version: Version, job: Job, asked: pa.Table) -> Ledger:
    """What this model has predicted already, as JSON by each file's key."""
    identity = [__version__, version.source, job.identity | {"precision": None}, asked.to_pylist()]
    return Ledger(workspace.predictions / content_key(json.dumps(identity).encode())[:24])


def _stores(bundle: Bundle, workspace: Workspace) -> tuple[dict[str, FeatureStore], dict[str, FeatureStore]]:
    """Those of files, and those of texts."""
    stores = stores_of(bundle.streams, workspace)
    media = {name: store for name, store in stores.items() if store.stream.picture}
    return media, {name: store for name, store in stores.items() if name not in media}


def _encode(
    paths: Mapping[str, str], bundle: Bundle, asked: pa.Table, workspace: Workspace, cluster: Cluster
) -> tuple[set[str], dict[str, str]]:
    """Of `paths`, by key, the keys that had to be encoded, and the errors."""
    media, texts = _stores(bundle, workspace)
    for name, store in texts.items():
        sources = Inputs.of(asked, name, store.stream).sources
        encode_missing(name, sources, store, workspace, cluster, bundle.job, here=True)
    return encode_files(paths, media, workspace, cluster, bundle.job)


def _predict(
    keys: Collection[str], bundle: Bundle, asked: pa.Table, workspace: Workspace, cluster: Cluster
) -> Iterator[dict[str, str]]:
    """The predictions for these stored `keys`, as JSON, a shard at a time."""
    if not keys:
        return
    device, (media, texts) = bundle.job.device, _stores(bundle, workspace)
    inference = Inference(bundle.task, bundle.model, media, asked, map_features(asked, texts))
    alone = len(keys) <= FEW_TO_PREDICT and not cluster.connected and device != "gpu"
    with stage("predict", len(keys)) as bar:
        done = 0
        for shard in inference.here(keys, device != "cpu") if alone else inference.on_cluster(keys, cluster):
            yield dict(zip(shard["key"].to_pylist(), shard["json"].to_pylist(), strict=True))
            bar.show(done := done + len(shard))
