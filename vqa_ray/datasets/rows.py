"""The rows of a user's tables, each as an example by itself."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from vqa_ray.config import SPLIT_NAMES, Split
from vqa_ray.datasets.cells import texts_in
from vqa_ray.datasets.columns import Places, Wanted, plain
from vqa_ray.datasets.examples import Example, named_split
from vqa_ray.datasets.files import File, annotation_files
from vqa_ray.datasets.locate import spelt
from vqa_ray.datasets.sheets import SUFFIXES, Sheet, open_sheet
from vqa_ray.errors import UserError, nearest
from vqa_ray.storage import Place

UNSPLIT = "an empty data.columns.split="

Row = dict[str, list[str]]
"""The texts of each role."""


def read_rows(path: Place, wanted: Wanted, given: Split | None) -> Iterator[tuple[File, Example]]:
    """Of several tables, the names give the splits; a lone `test.csv` is a data set to divide."""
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
