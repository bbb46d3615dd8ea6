"""A user's own table: a file's name in each row, with its captions, or with a question and its answers."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import pyarrow as pa

from vqa_ray.config import Split
from vqa_ray.datasets.columns import Wanted
from vqa_ray.datasets.examples import Example, table_of
from vqa_ray.datasets.files import File
from vqa_ray.datasets.rows import UNSPLIT, read_rows
from vqa_ray.errors import UserError
from vqa_ray.storage import Place


def read(path: Place, wanted: Wanted, given: Split | None = None) -> Iterator[Example]:
    """Rows that share a file, and any question, are one example. `given` is the split that the job names it for."""
    examples: dict[tuple[object, ...], tuple[File, Example]] = {}
    splits, asked = dict[str, tuple[Split, str]](), Counter[str]()
    for file, example in read_rows(path, wanted, given):
        media, split, origin = example.media, example.split, str(example.origin)
        if split and not wanted.apart and (other := splits.setdefault(media, (split, origin)))[0] != split:
            raise UserError(
                f"{origin} puts {media} in {split}, and {other[1]} in {other[0]}. Splits never share a file: give it "
                f"one split, or let us divide them with {UNSPLIT}. Of two files with one name, name the folders too"
            )
        key: tuple[object, ...] = media, example.question, wanted.apart and split
        if key in examples and _differ(examples[key][1], example):
            key = *key, example.id, frozenset(example.choices or ())
        source, first = examples.setdefault(key, (file, example))
        if source != file:  # A copy beside its original would otherwise count every row twice.
            raise UserError(f"{origin} repeats {first.origin}; keep one of the files, or name the one to read")
        if first is not example:
            examples[key] = file, _merged(first, example)
    whole = [_finished(own, own.split or splits.get(own.media, (None,))[0], asked) for _, own in examples.values()]
    for role in "split", "group":
        _refuse_merged_cells(whole, role)
    return iter(whole)


def under_one_name(examples: pa.Table, paths: Mapping[str, Place]) -> pa.Table:
    """With the rows joined that name one file in two ways, such as `7` and `7.jpg`."""
    first = {path: media for media, path in reversed([*paths.items()])}
    if len(first) == len(paths):
        return examples
    joined, seen = dict[object, Example](), Counter[object]()
    for example in (Example(**row) for row in examples.to_pylist()):
        media, asked = example.media, (example.split, example.question, frozenset(example.choices or ()))
        seen[media, asked] += 1  # Those that share a name are apart for a reason.
        example = example._replace(media=first[paths[media]]) if media in paths else example
        key = example.media, asked, seen[media, asked]
        joined[key] = _merged(joined[key], example) if key in joined else example
    return table_of([_finished(example, example.split, Counter()) for example in joined.values()])


def _differ(one: Example, other: Example) -> bool:
    """Whether two rows with one file and question are two questions after all."""
    by_id = one.id and other.id and one.id != other.id
    return bool(by_id or (one.choices and other.choices and {*one.choices} != {*other.choices}))


def _merged(first: Example, other: Example) -> Example:
    if first.group and other.group and first.group != other.group:
        raise UserError(f"{other.origin} puts {first.media} in the group {other.group}, and {first.origin} does not")
    first.references.extend(other.references)
    return first._replace(
        id=first.id or other.id,
        group=first.group or other.group,
        choices=first.choices or other.choices,
        captions=_extended(first.captions, other.captions) or (),
        labels=_extended(first.labels, other.labels),
    )


def _extended(texts: Sequence[str] | None, more: Sequence[str] | None) -> Sequence[str] | None:
    """In place, as one file may have thousands of rows."""
    if isinstance(texts, list):
        texts.extend(more or ())
        return texts
    return more or texts


def _finished(example: Example, split: Split | None, asked: Counter[str]) -> Example:
    """With an id, by the count of the questions `asked` about its file, and with each caption and label once."""
    asked[media := example.media] += 1
    return example._replace(
        split=split,
        id=example.id or (f"{media}-{asked[media]}" if example.question else None),
        captions=example.captions and list(dict.fromkeys(example.captions)),
        labels=example.labels and list(dict.fromkeys(example.labels)),
    )


def _refuse_merged_cells(examples: Sequence[Example], role: str) -> None:
    """A cell that spans the rows of several files is saved in the first of them only."""
    values = {example.media: value for example in examples if (value := getattr(example, role))}
    if len(distinct := set(values.values())) < 2 or examples[0].media not in values:
        return
    blank = {example.media: example.origin for example in examples if example.media not in values}
    if role == "group":  # Groups of one file each would say nothing.
        merged = len(distinct) == len(values)
    else:  # Files that were added since the splits were given come last.
        gaps = sum(one.media in values and other.media in blank for one, other in pairwise(examples))
        merged = "train" in distinct and len(blank) > len(values) and gaps > 1
    if blank and merged:
        raise UserError(
            f"{next(iter(blank.values()))} has no {role}, as merged cells leave it; "
            f"give it in every row, or leave it unread with an empty data.columns.{role}="
        )
