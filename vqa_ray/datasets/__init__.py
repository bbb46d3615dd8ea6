"""One reader for each annotation format, all giving the same Arrow table."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.compute as pc

from vqa_ray.config import Labels, Split
from vqa_ray.datasets import coco, daquar, gqa, instances, msrvtt, table, vqa
from vqa_ray.datasets.columns import Wanted
from vqa_ray.datasets.examples import MAX_TEXT_CHARACTERS, MAX_TEXTS, Example, table_of
from vqa_ray.errors import UserError, nearest, some
from vqa_ray.storage import Place

READERS: dict[str, Callable[[Place], Iterator[Example]]] = {
    "msrvtt": msrvtt.read,
    "coco": coco.read,
    "daquar": daquar.read,
    "vqa": vqa.read,
    "gqa": gqa.read,
}
"""The benchmarks' own formats."""
LABELLERS: dict[str, Callable[[Place], dict[str, list[str]]]] = {"coco": instances.read}
"""For the formats that keep their media's categories in other files, which are large."""


@contextmanager
def _without_collection() -> Iterator[None]:
    """Python would search millions of new rows for cycles again and again, which takes a quarter of the time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_without_collection()
def read_examples(data: Labels, with_labels: bool = False, asks: bool | None = None) -> pa.Table:
    """The annotations, in `examples.SCHEMA`. Those given for one split all belong to it.

    Of a table that has both, `asks` picks the questions or the captions.
    """
    if data.format not in (formats := [*READERS, "table"]):
        raise UserError(f"data.format: unknown format {data.format}; {nearest(data.format, formats)}")
    wanted = Wanted(data.columns, asks, data.format == "table" and _has_folders_apart(data))
    rows: list[Example] = []
    for split, path in data.sources:
        if not path.exists():
            raise UserError(f"data.annotations: {path} does not exist")
        found = READERS[data.format](path) if data.format in READERS else table.read(path, wanted, split)
        examples = [row._replace(split=split) if split else row for row in found]
        if not examples:
            raise UserError(f"data.annotations: {path} holds no {data.format} examples")
        if with_labels and data.format in LABELLERS and (labels := LABELLERS[data.format](path)):
            examples = [row._replace(labels=labels.get(row.media)) for row in examples]
        rows += examples

    splits: dict[str, Split | None] = {}
    if shared := {row.media for row in rows if splits.setdefault(row.media, row.split) != row.split}:
        if not wanted.apart:
            first = min(shared)
            where = " and ".join({row.split: row.origin for row in rows if row.origin and row.media == first}.values())
            raise UserError(f"{where or 'data.annotations'}: more than one split holds {some(sorted(shared))}")
        rows = [_in_its_split(row) if row.media in shared else row for row in rows]
    _check(checked := table_of(rows))
    return checked


def _has_folders_apart(data: Labels) -> bool:
    folders = getattr(data, "media", None)
    return isinstance(folders, dict) and len(set(folders.values())) > 1


def _in_its_split(example: Example) -> Example:
    return example._replace(media=f"{example.split}/{example.media}", alias=example.media)


def _check(examples: pa.Table) -> None:
    def refuse(faulty: pa.Array, fault: str, owners: pa.Array | None = None) -> None:
        if pc.any(faulty).as_py():
            row = pc.index(faulty, True).as_py()
            (example,) = examples.slice(row if owners is None else owners[row].as_py(), 1).to_pylist()
            named = f"question {example['id']} about {example['media']}" if example["id"] else example["media"]
            raise UserError(f"{example['origin'] or 'data.annotations'}: {named} {fault}")

    long = f"has a text past the limit of {MAX_TEXT_CHARACTERS} characters"
    refuse(pc.equal(examples["question"], ""), "is blank")
    refuse(pc.greater(pc.utf8_length(examples["question"]), MAX_TEXT_CHARACTERS), long)
    for name in "references", "choices", "captions":
        texts = examples[name]
        refuse(pc.greater(pc.list_value_length(texts), MAX_TEXTS), f"is past the limit of {MAX_TEXTS} {name}")
        lengths = pc.utf8_length(pc.list_flatten(texts))
        refuse(pc.greater(lengths, MAX_TEXT_CHARACTERS), long, pc.list_parent_indices(texts))
    uses = examples.select(["split", "id"]).group_by(["split", "id"]).aggregate([("id", "count")])
    if repeated := uses.filter(pc.field("id_count") > 1)["id"].to_pylist():
        origins = examples.filter(pc.field("id") == repeated[0])["origin"].drop_null().to_pylist()
        where = " and ".join(origins[:2]) or "data.annotations"
        raise UserError(f"{where}: two questions have the id {some(repeated)}")
