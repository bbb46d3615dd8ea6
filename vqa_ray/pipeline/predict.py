"""Predictions for files and folders, of which only the new ones cost any work."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from vqa_ray.evaluation.prediction_files import Row, earlier_rows, write_predictions
from vqa_ray.features.inputs import Inputs
from vqa_ray.features.keys import file_keys
from vqa_ray.features.store import stores_of
from vqa_ray.features.table import map_features
from vqa_ray.pipeline.cluster import Cluster
from vqa_ray.pipeline.extract import encode_missing
from vqa_ray.pipeline.files import check_some_usable, encode_files, named_files
from vqa_ray.pipeline.infer import Inference
from vqa_ray.pipeline.models import open_model, reconfigured
from vqa_ray.pipeline.prediction_cache import PredictionCache
from vqa_ray.progress import stage
from vqa_ray.training.bundle import Bundle
from vqa_ray.training.predictor import Query
from vqa_ray.workspace import Workspace

OPEN_KEYS = ("decode", "device", "precision")
# Up to these, this process ends sooner than Ray would.
FEW_TO_PREDICT = 256


def predict_files(
    reference: str,
    paths: Sequence[Path],
    workspace: Workspace,
    query: Query | None = None,
    out: Path | None = None,
    overrides: Sequence[str] = (),
) -> dict[str, Any]:
    if out:
        earlier_rows(out)
    files = named_files(paths)
    version, trained = open_model(reference, workspace)
    # The job's device is where it was trained, which says nothing of this cluster.
    bundle = reconfigured(trained, ["device=auto", *overrides], OPEN_KEYS)
    asked = (query or Query()).example(bundle)
    question = asked["question"][0].as_py()

    keys, unreadable = file_keys(files, workspace.hashes)
    cache = PredictionCache.of(workspace, version, bundle.job, asked)
    known = cache.read(keys.values())
    new = {key: path for path, key in keys.items() if key not in known}
    encoded, errors = _predict(new, bundle, asked, cache, workspace) if new else (set(), {})
    known |= cache.read(new)

    predictions, failures, rows = [], [], list[Row]()
    blank = dict.fromkeys(next(iter(known.values()), ()))
    for path, media in files.items():
        key = keys.get(path, "")
        if error := unreadable.get(path) or errors.get(key):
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


def _predict(
    paths: Mapping[str, str], bundle: Bundle, asked: pa.Table, cache: PredictionCache, workspace: Workspace
) -> tuple[set[str], dict[str, str]]:
    """Fills the `cache` for `paths`, by key. Gives the keys that had to be encoded, and the errors."""
    job, stores = bundle.job, stores_of(bundle.streams, workspace)
    media = {name: store for name, store in stores.items() if store.stream.picture}
    texts = {name: store for name, store in stores.items() if name not in media}
    with Cluster(job.device) as cluster:
        for name, store in texts.items():
            encode_missing(name, Inputs.of(asked, name, store.stream).sources, store, cluster, job.precision, here=True)
        encoded, errors = encode_files(paths, media, cluster, job.precision)

        if keys := paths.keys() - errors.keys():
            inference = Inference(bundle.task, bundle.model, media, asked, map_features(asked, texts))
            alone = len(keys) <= FEW_TO_PREDICT and not cluster.connected and job.device != "gpu"
            shards = inference.here(keys, job.device != "cpu") if alone else inference.on_cluster(keys, cluster)
            with stage("predict", len(keys)) as bar:
                done = 0
                for shard in shards:
                    cache.append(shard)
                    bar.show(done := done + len(shard))
    return encoded, errors
