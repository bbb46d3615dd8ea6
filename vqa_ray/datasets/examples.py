"""What every reader gives."""

import re
from pathlib import Path
from typing import Annotated, NamedTuple

import pyarrow as pa
from pydantic import Field

from vqa_ray.config import Split

MAX_TEXT_CHARACTERS = 2000

Caption = Annotated[str, Field(max_length=MAX_TEXT_CHARACTERS)]

SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validate": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


class Example(NamedTuple):
    """One thing to predict: a clip's caption, or the answer to one question."""

    media: str
    """The file's name, with or without its folder and extension."""
    split: Split | None
    references: list[str]
    """Every caption or answer that people gave."""
    question: str | None = None
    kind: str | None = None
    """A subset that is also scored by itself, such as `single_answer`."""
    alias: str | None = None
    """Another name that the file may go by, such as its COCO id."""


SCHEMA = pa.schema(
    {
        "media": pa.string(),
        "split": pa.string(),
        "references": pa.list_(pa.string()),
        "question": pa.string(),
        "kind": pa.string(),
        "alias": pa.string(),
    }
)


def named_split(file: Path) -> Split | None:
    """The one split that the name of `file` mentions."""
    named = {SPLIT_NAMES[word] for word in re.findall("[a-z]+", file.name.lower()) if word in SPLIT_NAMES}
    return named.pop() if len(named) == 1 else None
