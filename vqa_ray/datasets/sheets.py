"""Rows under a header, from CSV, TSV, JSON, JSON Lines or Parquet. A number is given as its text."""

import csv
import json
import re
from collections.abc import Callable, Iterator, Sequence
from io import StringIO
from itertools import chain, count, islice
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from vqa_ray.datasets.files import File
from vqa_ray.errors import UserError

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
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)

csv.field_size_limit(2**31 - 1)  # A column that we do not read may hold whole pictures.


class Sheet(NamedTuple):
    header: Sequence[str]
    rows: Callable[[Sequence[int]], Rows]
    """With the cells of these columns."""


def open_sheet(file: File, likeness: Likeness) -> Sheet:
    name = file.name.name.lower().removesuffix(".gz")
    if name.endswith(WORKBOOKS):
        raise UserError(f'{file.name} is a workbook; save its sheet as "CSV UTF-8"')
    if name.endswith(PARQUET):
        return _parquet(file)
    return _json(file) if name.endswith(JSON) else _delimited(file, likeness)


def _delimited(file: File, likeness: Likeness) -> Sheet:
    """The header is the row that looks most like one, by any of the delimiters."""
    text = StringIO(file.text(), newline="")

    def records(delimiter: str, **dialect: Any) -> Iterator[list[str]]:
        text.seek(0)
        return csv.reader(text, delimiter=delimiter, skipinitialspace=True, **dialect)

    tops = [(mark, *top) for mark in DELIMITERS for top in enumerate(islice(records(mark), TITLE_ROWS), 1)]
    if not tops:
        raise UserError(f"{file.name} is empty")
    delimiter, start, header = max(tops, key=lambda top: (likeness(top[2]), sum(map(bool, top[2]))))
    named = max((place for place, name in enumerate(header, 1) if name.strip()), default=0)
    swallowed = re.compile(rf"[\r\n].*(\t|\.\w{{3,4}}{re.escape(delimiter)})")

    def body() -> list[list[str]]:
        found: list[list[str]] = []
        try:
            found.extend(records(delimiter, strict=True))
        except csv.Error:
            if delimiter == "\t":  # Only spreadsheets quote a TSV's cells. In any other, a quote is text.
                return list(records(delimiter, quoting=csv.QUOTE_NONE))[start:]
            cause = "a quote does not close its cell; put the cell in quotes, and double those within"
            raise UserError(f"{file.name}, row {len(found) + 1}: {cause}") from None
        return found[start:]

    def rows(places: Sequence[int]) -> Rows:
        for number, cells in enumerate(body(), start + 1):
            if len(cells) > len(header) and "".join(cells[named:]).strip():
                raise UserError(
                    f"{file.name}, row {number} has {len(cells)} cells and the header {len(header)}; "
                    f"put a text that holds {delimiter!r} in quotes"
                )
            if any(map(swallowed.search, cells)):
                raise UserError(f"{file.name}, row {number}: a quote is left open, and takes in the rows below it")
            cells += [""] * (len(header) - len(cells))
            yield number, [cells[place] for place in places]

    return Sheet(header, rows)


def _json(file: File) -> Sheet:
    """One object for each row: on lines, or in a list. Or one for each column, as pandas writes by default."""
    if not (records := list(_values(file))):
        raise UserError(f"{file.name} is empty")
    if len(records) == 1:
        records = list(enumerate(_listed(records[0][1]), 1))
    if stray := next((number for number, record in records if not isinstance(record, dict)), None):
        raise UserError(f'{file.name}, row {stray}: expected an object, such as {{"media": "1.jpg", …}}')
    header = list(dict.fromkeys(chain.from_iterable(record for _, record in records)))
    return Sheet(header, lambda places: ((n, [record.get(header[place]) for place in places]) for n, record in records))


def _values(file: File) -> Iterator[tuple[int, Any]]:
    """Each with the line that it starts on."""
    text, line, start, end = file.text(), 1, 0, 0
    while (end := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line, start = line + text.count("\n", start, end), end
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise UserError(f"{file.name}, line {error.lineno} is not valid JSON: {error.msg}") from error
        except RecursionError:
            raise UserError(f"{file.name}, line {line} is nested too deeply") from None
        yield line, value


def _listed(value: Any) -> list[Any]:
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    if value and all(isinstance(column, dict) for column in value.values()):
        rows = dict.fromkeys(chain.from_iterable(value.values()))
        return [{name: column.get(row) for name, column in value.items()} for row in rows]
    lists = [own for own in value.values() if isinstance(own, list)]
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
        table = read(lambda parquet: parquet.read(list({header[place] for place in places}), use_threads=False))
        return zip(count(1), zip(*(_cells(table[header[place]]) for place in places), strict=True))

    header = read(lambda parquet: parquet.schema_arrow.names)
    return Sheet(header, rows)


def _cells(column: pa.ChunkedArray) -> list[Any]:
    """Arrow spells 2.0 as 2, which is what pandas makes of a 2 in a column with gaps."""
    kind = column.type
    if pa.types.is_floating(kind):
        return [None if text == "nan" else text for text in column.cast(pa.string()).to_pylist()]
    if pa.types.is_list(kind) and pa.types.is_floating(kind.value_type):
        return column.cast(pa.list_(pa.string())).to_pylist()
    return column.to_pylist()
