"""A user's own table: a file's name in each row, with its captions, or with a question and its answers."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from vqa_ray.config import SPLIT_NAMES, Split
from vqa_ray.datasets.cells import texts_in
from vqa_ray.datasets.columns import Places, Wanted, plain
from vqa_ray.datasets.examples import Example, named_split, table_of
from vqa_ray.datasets.files import File, annotation_files
from vqa_ray.datasets.locate import spelt
from vqa_ray.datasets.sheets import SUFFIXES, Sheet, open_sheet
from vqa_ray.errors import UserError, nearest
from vqa_ray.storage import Place

UNSPLIT = "an empty data.columns.split="

Row = dict[str, list[str]]
"""The texts of each role."""


def read(path: Place, wanted: Wanted, given: Split | None = None) -> Iterator[Example]:
    """Rows that share a file, and any question, are one example. `given` is the split that the job names it for."""
    examples: dict[tuple[object, ...], tuple[File, Example]] = {}
    splits, asked = dict[str, tuple[Split, str]](), Counter[str]()
    for file, example in _examples(path, wanted, given):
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


def describe(path: Place, wanted: Wanted) -> dict[str, dict[str, list[str]]]:
    """For each file, the columns that are read in each role."""
    opened = {str(file.name): _open(file, wanted) for file in _files(path)}
    return {
        name: {role: [sheet.header[place].strip() for place in own] for role, own in places.items()}
        for name, (sheet, places) in opened.items()
    }


def _files(path: Place) -> list[File]:
    """Less those of a zip that was unpacked where it lies."""
    if not (files := annotation_files(path, SUFFIXES, ("~$",))):
        raise UserError(f"data.annotations: {path} holds no file that ends in {', '.join(SUFFIXES)}")
    loose = {(file.name.name, file.size) for file in files if not file.member}
    return [file for file in files if not (file.member and (file.name.name, file.size) in loose)]


def _examples(path: Place, wanted: Wanted, given: Split | None) -> Iterator[tuple[File, Example]]:
    """One for each row. Of several tables, the names give the splits; a lone `test.csv` is a data set to divide."""
    files = _files(path)
    by_name = len(files) > 1 and wanted.columns.split != ""
    named = {file: split for file in files if by_name and (split := _named_split(file))}
    for file in files:
        for origin, row in _rows(file, wanted):
            example = _example(row, origin, named.get(file))
            if given and example.split not in (None, given):
                raise UserError(
                    f"{origin} is in {example.split}, but was given as data.annotations.{given}; "
                    f"give it as data.annotations, or overrule it with {UNSPLIT}"
                )
            if named and not (example.split or given):
                raise UserError(
                    f"{origin} has no split, though the name of {next(iter(named)).name} gives one; give each table "
                    f"as in data.annotations.train=FILE, or let us divide them all with {UNSPLIT}"
                )
            yield file, example


def _named_split(file: File) -> Split | None:
    in_a_folder = file.member and "/" in file.member
    return named_split(file.name) or (named_split(file.name.parent) if in_a_folder else None)


def _open(file: File, wanted: Wanted) -> tuple[Sheet, Places]:
    sheet = open_sheet(file, wanted.likeness)
    try:
        return sheet, wanted.places(sheet.header)
    except UserError as error:
        hint = ", or data.format if this is a benchmark's own file" * (".json" in file.name.name.lower())
        raise UserError(f"{file.name}: {error}{hint}") from error


def _rows(file: File, wanted: Wanted) -> Iterator[tuple[str, Row]]:
    """All but those that repeat the header, are empty, or wait for their question."""
    sheet, places = _open(file, wanted)
    columns = [(role, sheet.header[place]) for role, own in places.items() for place in own]
    name, heading = str(file.name), [plain(column) for _, column in columns]
    names = set(map(plain, sheet.header)) - {""}
    for number, cells in sheet.rows([place for own in places.values() for place in own]):
        origin, row = f"{name}, row {number}", Row({role: [] for role in places})
        if _are_among(cells, names):
            if list(map(plain, cells)) != heading:
                raise UserError(f"{origin} is another header, with the columns in another order; save it by itself")
            continue
        try:
            for (role, column), cell in zip(columns, cells, strict=True):
                row[role] += texts_in(cell, role, column)
        except UserError as error:
            raise UserError(f"{origin}: {error}") from None
        if any(map(row.get, ("question", "answer") if "question" in row else ("media", "caption"))):
            yield origin, row


def _are_among(cells: Sequence[Any], names: Collection[str]) -> bool:
    return all(isinstance(cell, str) and len(cell) < 100 and plain(cell) in names for cell in cells)


def _example(row: Row, origin: str, named: Split | None) -> Example:
    media, question, label, group, number = (
        next(iter(row.get(role, ())), None) for role in ("media", "question", "split", "group", "question_id")
    )
    if not media:
        raise UserError(f"{origin} names no file; give the name in every row, as merged cells leave it out")
    if (asks := "question" in row) and not question:
        raise UserError(f"{origin} has no question")
    if label and label.lower() not in SPLIT_NAMES:
        raise UserError(f"{origin} has the split {label}; {nearest(label.lower(), SPLIT_NAMES)}")
    if len(choices := list(dict.fromkeys(row.get("choices", ())))) == 1:
        raise UserError(
            f"{origin} has only one choice; give a list, or a column for each (choice1, choice2, …), "
            "or leave it unread with an empty data.columns.choices="
        )
    return Example(
        spelt(media),
        SPLIT_NAMES[label.lower()] if label else named,
        row.get("answer", []) if asks else row["caption"],
        question,
        id=number,
        choices=choices or None,
        captions=row.get("caption", ()) if asks else (),
        labels=row.get("labels") or None,
        group=group,
        origin=origin,
    )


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
    """A cell that spans the rows of several files is saved in the first row only, so no two files share a value."""
    if not (examples and getattr(examples[0], role)):
        return
    values = {example.media: value for example in examples if (value := getattr(example, role))}
    blank = [example for example in examples if example.media not in values]
    if len({example.media for example in blank}) >= len(values) == len(set(values.values())) > 1:
        raise UserError(
            f"{blank[0].origin} has no {role}, and no two files share one, as merged cells leave it; "
            f"give it in every row, or leave it unread with an empty data.columns.{role}="
        )
