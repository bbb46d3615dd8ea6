"""What every reader gives."""

from typing import NamedTuple

import pyarrow as pa

from vqa_ray.config import Split

MAX_TEXT_CHARACTERS = 2000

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


SCHEMA = pa.schema(
    {
        "media": pa.string(),
        "split": pa.string(),
        "references": pa.list_(pa.string()),
        "question": pa.string(),
        "kind": pa.string(),
    }
)
