"""A user's own table: a file's name in each row, with its captions, or with a question and its answers."""

import re
from ast import literal_eval
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any
from unicodedata import normalize

import pyarrow as pa

from vqa_ray.config import Split
from vqa_ray.datasets.columns import SEVERAL, Places, Wanted, plain
from vqa_ray.datasets.examples import MAX_TEXT_CHARACTERS, SPLIT_NAMES, Example, named_split, table_of
from vqa_ray.datasets.files import File, annotation_files, tidy, without_copies
from vqa_ray.datasets.locate import spelt
from vqa_ray.datasets.sheets import SUFFIXES, Sheet, open_sheet
from vqa_ray.errors import UserError, nearest
from vqa_ray.storage import Place

QUOTED = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'"""
ITEM = re.compile(rf"{QUOTED}|-?[\d.]++")
LIST = re.compile(rf"\[\s*+(?:(?:{ITEM.pattern})[\s,]*+)*+\]")
"""As JSON, Python or NumPy writes one into a cell."""
KEPT_AS_TEXT = re.compile(r'="([^"]*)"')
"""What an export writes so that a spreadsheet keeps the zeros of 007."""

Row = dict[str, list[str]]
"""The texts of each role."""


def read(path: Place, wanted: Wanted) -> Iterator[Example]:
    """Rows that share a file, and any question, are one example."""
    examples: dict[tuple[str, str | None], tuple[File, Example]] = {}
    splits, asked = dict[str, tuple[Split, str]](), Counter[str]()
    for file, named in _files(path).items():
        for origin, row in _rows(file, wanted):
            example = _example(row, origin, named)
            media = example.media
            if example.split and (other := splits.setdefault(media, (example.split, origin)))[0] != example.split:
                raise UserError(
                    f"{origin} puts {media} in {example.split}, and {other[1]} in {other[0]}. Splits never share "
                    "a file: give each one split, or let us divide them with an empty data.columns.split="
                )
            source, first = examples.setdefault((media, example.question), (file, example))
            if source != file:  # A copy beside its original would otherwise count every row twice.
                raise UserError(f"{origin} repeats {first.origin}; keep one of the files, or name the one to read")
            if first is not example:
                examples[media, example.question] = file, _merged(first, example)
    for _, example in examples.values():
        asked[media := example.media] += 1
        number = example.id or (f"{media}-{asked[media]}" if example.question else None)
        yield example._replace(split=splits.get(media, (None,))[0], id=number)


def under_one_name(examples: pa.Table, paths: Mapping[str, Place]) -> pa.Table:
    """With the rows joined that name one file in two ways, such as `7` and `7.jpg`."""
    first = {path: media for media, path in reversed([*paths.items()])}
    if len(first) == len(paths):
        return examples
    joined: dict[object, Example] = {}
    for example in (Example(**row) for row in examples.to_pylist()):
        example = example._replace(media=first[paths[example.media]]) if example.media in paths else example
        key = example.media, example.split, example.question
        joined[key] = _merged(joined[key], example) if key in joined else example
    return table_of(list(joined.values()))


def describe(path: Place, wanted: Wanted) -> dict[str, dict[str, list[str]]]:
    """For each file, the columns that are read in each role."""
    opened = {str(file.name): _open(file, wanted) for file in _files(path)}
    return {
        name: {role: [sheet.header[place].strip() for place in own] for role, own in places.items()}
        for name, (sheet, places) in opened.items()
    }


def _files(path: Place) -> dict[File, Split | None]:
    """Each with the split that its name gives. A lone `test.csv` is a data set to divide."""
    splits = {file: named_split(file.name) for file in without_copies(annotation_files(path, SUFFIXES, ("~$",)))}
    if not splits:
        raise UserError(f"data.annotations: {path} holds no file that ends in {', '.join(SUFFIXES)}")
    return splits if "train" in splits.values() else dict.fromkeys(splits)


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
    for number, cells in sheet.rows([place for own in places.values() for place in own]):
        if isinstance(cells[0], str) and len(cells[0]) < 100 and plain(cells[0]) == heading[0]:
            continue
        origin, row = f"{name}, row {number}", Row({role: [] for role in places})
        try:
            for (role, column), cell in zip(columns, cells, strict=True):
                row[role] += _texts(cell, role, column)
        except UserError as error:
            raise UserError(f"{origin}: {error}") from None
        if any(map(row.get, ("question", "answer") if "question" in row else ("media", "caption"))):
            yield origin, row


def _texts(cell: Any, role: str, column: str) -> list[str]:
    if isinstance(cell, str) and role in SEVERAL and "[" in cell:
        cell = _unlisted(cell, column)
    if isinstance(cell, list) and (role in SEVERAL or len(cell) < 2):
        return [text for item in cell if (text := _text(item, role, column))]
    return [text] if (text := _text(cell, role, column)) else []


def _unlisted(cell: str, column: str) -> str | list[str]:
    """`[1, 2]` is a list only under a plural, as it may be one answer."""
    if LIST.fullmatch(cell.strip()) and (re.search("['\"]", cell) or plain(column).endswith("s")):
        with suppress(SyntaxError, ValueError):
            items = [literal_eval(item) if item[0] in "'\"" else item for item in ITEM.findall(cell)]
            return [item.encode("utf-16", "surrogatepass").decode("utf-16") for item in items]  # JSON's pairs.
    return cell


def _text(value: Any, role: str, column: str) -> str:
    if isinstance(value, dict):  # As VQA's own answers are.
        value = value.get(role, value)
    if isinstance(value, dict | list | bytes):
        raise UserError(f"its {column} is not a text or a number")
    text = "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    if (text := text.replace("\0", "").strip()).startswith("=") and (kept := KEPT_AS_TEXT.fullmatch(text)):
        text = kept[1]
    if not text.isascii():
        text = normalize("NFC", text.encode(errors="replace").decode()).strip("\ufeff\u200b")
    if len(text := text if role == "media" else tidy(text)) > MAX_TEXT_CHARACTERS:
        raise UserError(f"its {column} is past the limit of {MAX_TEXT_CHARACTERS} characters")
    return text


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
        raise UserError(f"{origin} has only one choice; give a list, or a column for each: choice1, choice2, …")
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


def _merged(first: Example, other: Example) -> Example:
    if first.group and other.group and first.group != other.group:
        raise UserError(f"{other.origin} puts {first.media} in the group {other.group}, and {first.origin} does not")
    first.references.extend(other.references)
    return first._replace(
        group=first.group or other.group,
        choices=_both(first.choices, other.choices) or None,
        captions=_both(first.captions, other.captions),
        labels=_both(first.labels, other.labels) or None,
    )


def _both(one: Sequence[str] | None, other: Sequence[str] | None) -> Sequence[str]:
    return list(dict.fromkeys([*(one or ()), *other])) if other else one or ()
