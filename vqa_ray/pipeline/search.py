"""The commands on a model's index, or on that of a folder: `search`, `export` and `map`."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from vqa_ray.errors import UserError
from vqa_ray.evaluation.matrix import WRITERS, write_matrix
from vqa_ray.evaluation.report import figure_page
from vqa_ray.features.index import SCHEMA
from vqa_ray.features.keys import file_keys
from vqa_ray.features.store import stores_of
from vqa_ray.pipeline.cluster import Cluster
from vqa_ray.pipeline.files import check_some_usable, encode_files, named_files
from vqa_ray.pipeline.models import open_model, reconfigured
from vqa_ray.pipeline.solve import build_index
from vqa_ray.storage import Place
from vqa_ray.storage.files import whole_file
from vqa_ray.training.bundle import Bundle
from vqa_ray.workspace import Workspace

Result = dict[str, Any]


def search(
    reference: str,
    text: str,
    workspace: Workspace,
    top: int = 10,
    within: Sequence[Place] = (),
    overrides: Sequence[str] = (),
) -> Result:
    bundle, result = _load(reference, workspace, overrides)
    query = bundle.query(text)  # First, since a folder can take hours to encode.
    bundle, result = _within(within, bundle, result, workspace)
    return result | {"query": text, "results": bundle.searched.nearest(query, top)}


def export(
    reference: str,
    out: Place,
    workspace: Workspace,
    within: Sequence[Place] = (),
    overrides: Sequence[str] = (),
    force: bool = False,
) -> Result:
    _check_out(out, WRITERS, force)
    bundle, result = _within(within, *_load(reference, workspace, overrides), workspace)
    task = bundle.searchable
    write_matrix(bundle.searched, task.terms, partial(task.term_scores, bundle.model), out)
    return result | {"out": str(out), "rows": len(bundle.searched.items), "columns": len(task.terms)}


def draw(
    reference: str,
    out: Place,
    workspace: Workspace,
    within: Sequence[Place] = (),
    overrides: Sequence[str] = (),
    force: bool = False,
) -> Result:
    _check_out(out, (".html", ".png"), force)
    bundle, result = _within(within, *_load(reference, workspace, overrides), workspace)
    figure = bundle.searchable.draw(bundle.model, bundle.searched)
    with whole_file(out.resolve(), like=out) as file:
        file.write(figure.png() if out.suffix.lower() == ".png" else figure_page(result["model"], figure))
    return result | {"out": str(out)} | figure.facts


def _check_out(out: Place, suffixes: Collection[str], force: bool) -> None:
    if out.suffix.lower() not in suffixes:
        raise UserError(f"{out} should end in {' or '.join(suffixes)}")
    if out.exists() and not force:
        raise UserError(f"{out} exists; name another file, or replace it with --force")


def _load(reference: str, workspace: Workspace, overrides: Sequence[str]) -> tuple[Bundle, Result]:
    version, bundle = open_model(reference, workspace)
    if not bundle.index:
        raise UserError(f"{version} is a {bundle.job.task} model, which has nothing to search")
    return reconfigured(bundle, overrides, "map"), {"model": str(version), "failures": []}


def _within(paths: Sequence[Place], bundle: Bundle, result: Result, workspace: Workspace) -> tuple[Bundle, Result]:
    """With an index of `paths`, if there are any, in place of its own."""
    if not paths:
        return bundle, result
    named, stores = named_files(paths), stores_of(bundle.streams, workspace)
    files = {str(path): media for path, media in named.items()}
    with Cluster(bundle.job.device, workspace) as cluster:
        keys, reasons = file_keys(named, workspace.hashes, cluster.spread)
        encoded, errors = encode_files(
            {key: path for path, key in keys.items()}, stores, workspace, cluster, bundle.job
        )
        reasons |= {path: errors[key] for path, key in keys.items() if key in errors}
        good = [path for path in files if path not in reasons]
        result = result | {
            "features": {"encoded": len(encoded), "reused": len(good) - len(encoded), "failed": len(reasons)},
            "failures": [{"media": media, "reason": reasons[path]} for path, media in files.items() if path in reasons],
        }
        check_some_usable(len(good), result)
        columns = [files[path] for path in good], list(map(os.fsencode, good)), [keys[path] for path in good]
        index = build_index(bundle.searchable, bundle.model, pa.table(list(columns), schema=SCHEMA), stores, cluster)
    return replace(bundle, index=index), result
