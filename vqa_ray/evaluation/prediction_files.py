"""Files with a row for each prediction: Parquet, JSON Lines, CSV or JSON."""

import csv
import json
import re
from collections.abc import Callable, Sequence
from io import StringIO
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from vqa_ray.datasets.files import text_of
from vqa_ray.errors import UserError
from vqa_ray.evaluation.submissions import CAPTIONED, GQA, TABLE, VQA
from vqa_ray.storage import Place
from vqa_ray.storage.copies import copy_file
from vqa_ray.storage.files import whole_file

Row = dict[str, Any]

OUR_COLUMNS = {"media", "content_hash", "model", "error"}
SUBMISSIONS = [layout.keys for layout in (*CAPTIONED.values(), VQA, GQA, TABLE)]
# A spreadsheet runs a cell that starts so as a formula, unless an apostrophe comes first.
FORMULA = r"(?='*\s*[=+\-@]|'*[\t\r])"


def _write_parquet(rows: Sequence[Row], file: BinaryIO) -> None:
    table = pa.Table.from_pylist(rows)
    # Or a night with no error would give that column another type.
    fields = (field.with_type(pa.string()) if pa.types.is_null(field.type) else field for field in table.schema)
    pq.write_table(table.cast(pa.schema(fields)), file)


def as_text(cell: str) -> str:
    return re.sub(f"^{FORMULA}", "'", cell)


def write_csv(rows: Sequence[Row], file: BinaryIO) -> None:
    writer = csv.writer(text := StringIO())
    writer.writerow(rows[0])
    for row in rows:
        writer.writerow(value if type(value) in (int, float) else as_text(_cell(value)) for value in row.values())
    file.write(text.getvalue().encode())


def _read_csv(path: Place) -> list[Row]:
    rows = csv.DictReader(StringIO(_text(path), newline=""), restval="")
    filled = (row for row in rows if any(str(cell).strip() for cell in row.values()))
    return [{column: re.sub(f"^'{FORMULA}", "", str(cell)) for column, cell in row.items()} for row in filled]


class Format(NamedTuple):
    read: Callable[[Place], Any]
    write: Callable[[Sequence[Row], BinaryIO], object]


FORMATS = {
    ".parquet": Format(
        lambda path: pq.ParquetFile(pa.BufferReader(path.read_bytes())).read().to_pylist(), _write_parquet
    ),
    ".jsonl": Format(
        lambda path: [json.loads(line) for line in _text(path).split("\n") if line.strip()],
        lambda rows, file: file.writelines(f"{json.dumps(row)}\n".encode() for row in rows),
    ),
    ".csv": Format(_read_csv, write_csv),
    ".json": Format(lambda path: json.loads(_text(path)), lambda rows, file: file.write(json.dumps(rows).encode())),
}


def read_predictions(path: Place) -> Any:
    """What `path` holds, which for a JSON file can be anything."""
    if not path.is_file():
        raise UserError(f"{path} is not a file")
    try:
        return _format(path).read(path)
    except (ValueError, csv.Error) as error:
        raise UserError(f"{path} cannot be read: {error}") from error


def earlier_rows(path: Place) -> list[Row]:
    """What an earlier `write_predictions` left at `path`. Any other file there is an error."""
    _format(path)
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return []
    rows = read_predictions(path)
    if not (rows and isinstance(rows, list) and all(map(_is_ours, rows))):
        raise UserError(f"{path} exists, and is no earlier output of predict; remove it or name another file")
    return rows


def write_predictions(rows: Sequence[Row], path: Place) -> Place | None:
    """Replaces `path` in one step. If that loses any prediction, the earlier file is copied first to the result."""
    kept, copy = set(map(_content, rows)), None
    if any(not row.get("error") and _content(row) not in kept for row in earlier_rows(path)):
        copy = next(free for number in count(1) if not (free := path.parent / f"{path.name}.{number}").exists())
        copy_file(path, copy)
    with whole_file(path.resolve(), like=path) as file:
        _format(path).write(rows, file)
    return copy


def _is_ours(row: Any) -> bool:
    return isinstance(row, dict) and (row.keys() >= OUR_COLUMNS or row.keys() in SUBMISSIONS)


def _format(path: Place) -> Format:
    suffix = Path(re.sub(r"\.\d+$", "", path.name)).suffix.lower()  # An earlier output ends in its number.
    if suffix not in FORMATS:
        raise UserError(f"{path} should end in one of {', '.join(FORMATS)}")
    return FORMATS[suffix]


def _text(path: Place) -> str:
    return text_of(path, path.read_bytes())


def _cell(value: object) -> str:
    return (
        "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    )


def _content(row: Row) -> tuple[tuple[str, str], ...]:
    """The same for a row in every format, and wherever its file has moved."""
    return tuple(
        (column, _cell(value)) for column, value in row.items() if value not in (None, "") and column != "media"
    )
