"""The texts in one cell of a table."""

import re
from ast import literal_eval
from contextlib import suppress
from typing import Any
from unicodedata import normalize

from vqa_ray.datasets.columns import SEVERAL, plain
from vqa_ray.datasets.examples import MAX_TEXT_CHARACTERS
from vqa_ray.datasets.files import tidy
from vqa_ray.datasets.sheets import DECODER
from vqa_ray.errors import UserError

QUOTED = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'"""
ITEM = re.compile(rf"(?:np\.\w++\()?({QUOTED}|-?\.?\d[\d.]*+|None|nan|True|False)\)?")
LIST = re.compile(rf"\[\s*+(?:{ITEM.pattern}[\s,]*+)*+\]")
"""As Python or NumPy writes one."""
WORDS = {"None": None, "nan": None, "True": True, "False": False}
KEPT_AS_TEXT = re.compile(r'="([^"]*)"')
"""What an export writes so that a spreadsheet keeps the zeros of 007."""


def texts_in(cell: Any, role: str, column: str) -> list[str]:
    if isinstance(cell, str) and role in SEVERAL and "[" in cell:
        cell = _unlisted(cell.strip(), column)
    if isinstance(cell, list) and (role in SEVERAL or len(cell) < 2):
        return [text for item in cell if (text := _text(item, role, column))]
    return [text] if (text := _text(cell, role, column)) else []


def _unlisted(cell: str, column: str) -> Any:
    """`[1, 2]` is a list only under a plural, as it may be one answer."""
    if not (cell[0] + cell[-1] == "[]" and (re.search("['\"]|^..$", cell) or plain(column).endswith("s"))):
        return cell
    with suppress(ValueError, RecursionError):
        return DECODER.decode(cell)
    with suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        if LIST.fullmatch(cell):
            return [literal_eval(item) if item[0] in "'\"" else WORDS.get(item, item) for item in ITEM.findall(cell)]
        if cell.startswith("[{"):
            return literal_eval(cell)
    if re.match(r"\[\s*['\"{]", cell):
        raise UserError(f'its {column} starts as a list, but is not a whole one such as ["red", "dark red"]')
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
