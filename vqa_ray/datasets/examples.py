"""What every reader gives."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from vqa_ray.config import SPLIT_NAMES, Split
from vqa_ray.storage import Place

MAX_TEXT_CHARACTERS = 2000
MAX_TEXTS = 5000
"""Of one example's choices, or its captions."""

UNBALANCED = "unbalanced"
"""The kind of GQA's questions that its scores count only as the consequences of others."""


class Example(NamedTuple):
    """One thing to predict: a clip's caption, or the answer to one question."""

    media: str
    """The file's name, with or without its folder and extension."""
    split: Split | None
    references: list[str]
    """Every caption or answer that people gave."""
    question: str | None = None
    kinds: Sequence[str] = ()
    """Subsets that are also scored by themselves, such as `single_answer`."""
    alias: str | None = None
    """Another name that the file may go by, such as its COCO id."""
    id: str | None = None
    """The question's."""
    choices: Sequence[str] | None = None
    captions: Sequence[str] = ()
    """Given descriptions of a question's image."""
    entailed: Sequence[str] = ()
    """The ids of the questions whose answers follow from this one's."""
    labels: Sequence[str] | None = None
    """The categories of what the file shows, if they are known."""
    group: str | None = None
    """Files that share it stay on one side of a split that we make."""
    origin: str | None = None
    """Its file and row, for messages."""


SCHEMA = pa.schema(
    {
        "media": pa.string(),
        "split": pa.string(),
        "references": pa.list_(pa.string()),
        "question": pa.string(),
        "kinds": pa.list_(pa.string()),
        "alias": pa.string(),
        "id": pa.string(),
        "choices": pa.list_(pa.string()),
        "captions": pa.list_(pa.string()),
        "entailed": pa.list_(pa.string()),
        "labels": pa.list_(pa.string()),
        "group": pa.string(),
        "origin": pa.string(),
    }
)


ASKED = ("question", "choices")
"""The columns that say nothing of the media."""


def table_of(examples: Sequence[Example]) -> pa.Table:
    return pa.table([[example[place] for example in examples] for place in range(len(SCHEMA))], schema=SCHEMA)


def with_column(examples: pa.Table, name: str, values: Any) -> pa.Table:
    field = examples.field(name)
    values = pa.array(values, field.type) if isinstance(values, list) else values
    return examples.set_column(examples.column_names.index(name), field, values)


def slug(kind: str) -> str:
    """As part of a score's name."""
    return "_".join(re.findall(r"\w+", kind.lower()))[:100]


def named_split(file: Place) -> Split | None:
    """The one split that the name of `file` mentions."""
    named = {SPLIT_NAMES[word] for word in re.findall("[a-z]+", file.name.lower()) if word in SPLIT_NAMES}
    return named.pop() if len(named) == 1 else None
