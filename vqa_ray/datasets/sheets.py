"""Rows under a header, from CSV, TSV, JSON, JSON Lines or Parquet. A number is given as its text."""

import csv
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from io import StringIO
from itertools import chain, count, islice
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from vqa_ray.config import SPLIT_NAMES
from vqa_ray.datasets.files import File
from vqa_ray.errors import UserError, about, some
from vqa_ray.media.files import is_media

DELIMITED, JSON, PARQUET = (".csv", ".tsv"), (".json", ".jsonl", ".ndjson"), (".parquet",)
SUFFIXES = *DELIMITED, *JSON, *PARQUET
WORKBOOKS = ".xlsx", ".xlsm", ".xls", ".ods", ".numbers"
DELIMITERS = ",;\t|"
TITLE_ROWS = 100
"""The most above a header."""

Rows = Iterator[tuple[int, Sequence[Any]]]
"""Each row's number, as a spreadsheet or an editor shows it, and its cells."""
Likeness = Callable[[Sequence[str]], int]
"""How much a row looks like the header."""

_SPACE = re.compile(r"\s*")
DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)

csv.field_size_limit(2**31 - 1)  # A column that we do not read may hold whole pictures.


class Sheet(NamedTuple):
    header: Sequence[str]
    rows: Callable[[Sequence[int]], Rows]
    """With the cells of these columns, which start with the file's name and its text."""


def open_sheet(file: File, likeness: Likeness) -> Sheet:
    name = file.name.name.lower().removesuffix(".gz")
    if name.endswith(WORKBOOKS):
        raise UserError(f'{file.name} is a workbook; save its sheet as "CSV UTF-8"')
    if name.endswith(PARQUET):
        return _parquet(file)
    return _json(file, likeness) if name.endswith(JSON) else _delimited(file, likeness)


def _delimited(file: File, likeness: Likeness) -> Sheet:
    """The header is the row that looks most like one, by any of the delimiters."""
    text = StringIO(file.text(), newline="")

    def records(delimiter: str, offset: int = 0, **dialect: Any) -> Iterator[tuple[list[str], int]]:
        """Each with the offset of the next."""
        text.seek(offset)
        return ((own, text.tell()) for own in csv.reader(text, delimiter=delimiter, skipinitialspace=True, **dialect))

    tops = [(mark, n, *top) for mark in DELIMITERS for n, top in enumerate(islice(records(mark), TITLE_ROWS), 1)]
    if not tops:
        raise UserError(f"{file.name} is empty")
    delimiter, start, header, top = max(tops, key=lambda top: (likeness(top[2]), sum(map(bool, top[2]))))
    named = max((place for place, name in enumerate(header, 1) if name.strip()), default=0)

    def body() -> list[list[str]]:
        found, offset = list[list[str]](), top
        while True:
            try:
                for cells, end in records(delimiter, offset, strict=True):
                    found.append(cells)
                    offset = end
            except csv.Error:
                text.seek(offset)
                with about(f"{file.name}, row {start + len(found) + 1}"):
                    found.append(_typed(text.readline(), delimiter))
                offset = text.tell()
            else:
                return found

    def rows(places: Sequence[int]) -> Rows:
        found = body()
        # A spreadsheet writes even rows, and may have notes under no heading.
        even = all(len(cells) in (0, len(header)) for cells in found)
        for number, cells in enumerate(found, start + 1):
            if not even and "".join(cells[named:]).strip():
                raise UserError(
                    f"{file.name}, row {number} has {len(cells)} cells and the header {named}; "
                    f"put a text that holds {delimiter!r} in quotes"
                )
            cells += [""] * (len(header) - len(cells))
            if _are_rows(cells, delimiter, named, places[0]):
                raise UserError(f"{file.name}, row {number}: a quote is left open, and takes in the rows below it")
            yield number, [cells[place] for place in places]

    return Sheet(header, rows)


def _typed(line: str, delimiter: str) -> list[str]:
    """The cells of a line with spaces after its quotes, or of a TSV that quotes nothing."""
    closed = re.sub(rf'" +(?={re.escape(delimiter)}|\s*$)', '"', line)
    with suppress(csv.Error):
        return next(csv.reader([closed], delimiter=delimiter, skipinitialspace=True, strict=True))
    if delimiter != "\t":
        raise UserError("a quote does not close its cell; put the cell in quotes, and double those within")
    return line.split(delimiter)


def _are_rows(cells: Sequence[str], delimiter: str, width: int, media: int) -> bool:
    """Whether two lines of one record have a row's `width`, and what looks like a file's name in column `media`."""
    if "\n" not in (record := delimiter.join(cells)) and "\r" not in record:
        return False
    own = re.sub(r"\d+", "0", cells[media].strip())
    lines = (line.split(delimiter) for line in record.splitlines())
    names = [line[media].strip() for line in lines if len(line) >= width]
    return sum(is_media(name) or ("0" in own and re.sub(r"\d+", "0", name) == own) for name in names) > 1


def _json(file: File, likeness: Likeness) -> Sheet:
    """One object for each row: on lines, or in a list. Or one for each column, as pandas writes by default."""
    if not (records := list(_values(file))):
        raise UserError(f"{file.name} is empty")
    if len(records) == 1:
        records = list(enumerate(_listed(records[0][1], likeness), 1))
    if stray := next((number for number, record in records if not isinstance(record, dict)), None):
        raise UserError(f'{file.name}, row {stray}: expected an object, such as {{"media": "1.jpg", …}}')
    header = list(dict.fromkeys(chain.from_iterable(record for _, record in records)))

    def rows(places: Sequence[int]) -> Rows:
        keys = [header[place] for place in places]
        usual = set(chain(keys, *(record for _, record in records if keys[1] in record)))
        for number, record in records:
            texts = [] if keys[1] in record else [key for key, own in record.items() if isinstance(own, str | list)]
            if others := [key for key in texts if not (key in usual or likeness([key]))]:
                raise UserError(f"{file.name}, row {number} has no {keys[1]}, but {some(others)}; use the same keys")
            yield number, list(map(record.get, keys))

    return Sheet(header, rows)


def _values(file: File) -> Iterator[tuple[int, Any]]:
    """Each with the line that it starts on."""
    text, line, start, end = file.text(), 1, 0, 0
    while (end := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line, start = line + text.count("\n", start, end), end
        try:
            value, end = DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise UserError(f"{file.name}, line {error.lineno} is not valid JSON: {error.msg}") from error
        except RecursionError:
            raise UserError(f"{file.name}, line {line} is nested too deeply") from None
        yield line, value


def _listed(value: Any, likeness: Likeness) -> list[Any]:
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    if value and all(isinstance(column, dict) for column in value.values()):
        if likeness(list(next(iter(value.values())))) >= max(1, likeness(list(value))):  # Each is a row, by its number.
            return list(value.values())
        rows = defaultdict[str, dict[str, Any]](dict)
        for name, column in value.items():
            for row, cell in column.items():
                rows[row][name] = cell
        return list(rows.values())
    lists = [own for own in value.values() if isinstance(own, list)]
    if len(lists) == len(value) > 1 and all(name.lower() in SPLIT_NAMES for name in value):
        return [{"split": name} | row if isinstance(row, dict) else row for name, own in value.items() for row in own]
    if len(tables := [own for own in lists if own and isinstance(own[0], dict)]) == 1:  # As {"data": […]}.
        return tables[0]
    if len(lists) == len(value) and len(set(map(len, lists))) == 1:
        return [dict(zip(value, cells, strict=True)) for cells in zip(*lists, strict=True)]
    return [value]


def _parquet(file: File) -> Sheet:
    def read(part: Callable[[pq.ParquetFile], Any]) -> Any:
        try:
            with file.open() as opened:
                return part(pq.ParquetFile(opened, pre_buffer=False))
        except pa.ArrowException as error:
            raise UserError(f"{file.name} is not a whole Parquet file: {error}") from error

    def rows(places: Sequence[int]) -> Rows:
        if twice := [header[place] for place in places if header.count(header[place]) > 1]:
            raise UserError(f"{file.name} has two columns named {twice[0]}; rename one")
        table = read(lambda parquet: parquet.read(list({header[place] for place in places}), use_threads=False))
        return zip(count(1), zip(*(_cells(table[header[place]]) for place in places), strict=True))

    header = read(lambda parquet: parquet.schema_arrow.names)
    return Sheet(header, rows)


def _cells(column: pa.ChunkedArray) -> list[Any]:
    """Arrow spells 2.0 as 2, which is what pandas makes of a 2 in a column with gaps."""
    kind = column.type
    if pa.types.is_floating(kind):
        return list(map(_number, column.cast(pa.string()).to_pylist()))
    if (pa.types.is_list(kind) or pa.types.is_large_list(kind)) and pa.types.is_floating(kind.value_type):
        return [list(map(_number, own or ())) for own in column.cast(pa.list_(pa.string())).to_pylist()]
    return column.to_pylist()


def _number(text: str | None) -> str | None:
    return format(Decimal(text), "f") if text and "e+" in text else None if text == "nan" else text
