"""One reader for each annotation format, all giving the same Arrow table."""

from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa

from vqa_ray.config import Labels, Split
from vqa_ray.datasets import coco, daquar, msrvtt
from vqa_ray.datasets.examples import SCHEMA, Example
from vqa_ray.errors import UserError, nearest, some

READERS: dict[str, Callable[[Path], Iterator[Example]]] = {
    "msrvtt": msrvtt.read,
    "coco": coco.read,
    "daquar": daquar.read,
}


def read_examples(data: Labels) -> pa.Table:
    """The annotations, in `examples.SCHEMA`. Those given for one split all belong to it."""
    if data.format not in READERS:
        raise UserError(f"data.format: unknown format {data.format}; {nearest(data.format, READERS)}")
    sources: list[tuple[Split | None, Path]]
    sources = [*data.annotations.items()] if isinstance(data.annotations, dict) else [(None, data.annotations)]
    rows: list[Example] = []
    for split, path in sources:
        if not path.exists():
            raise UserError(f"data.annotations: {path} does not exist")
        examples = [row._replace(split=split) if split else row for row in READERS[data.format](path)]
        if not examples:
            raise UserError(f"data.annotations: {path} holds no {data.format} examples")
        rows += examples

    splits: dict[str, Split | None] = {}
    if shared := {row.media for row in rows if splits.setdefault(row.media, row.split) != row.split}:
        raise UserError(f"data.annotations: more than one split holds {some(sorted(shared))}")
    return pa.table([list(column) for column in zip(*rows, strict=True)], schema=SCHEMA)
