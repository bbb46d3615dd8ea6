"""Writes the tables of `jobs.md` from the job schema. `make docs` runs it."""

import ast
import inspect
from collections import defaultdict
from functools import cache, reduce
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

from vqa_ray.recipes.checking import keys_of
from vqa_ray.sweeps.stage import spelt
from vqa_ray.tasks import TASKS

PAGE = Path(__file__).with_name("jobs.md")
MARK = "<!-- `make docs` writes the rest of this page from the schema. -->\n"
JOBS = {(task, architecture): job for task in TASKS for architecture, job in TASKS[task].items()}
TITLES = {"caption": "Captions", "vqa": "VQA", "tags": "Tags"}

Kind = tuple[str, str]
"""A task and an architecture."""


def page() -> str:
    entries: dict[tuple[str, str, str], dict[Kind, str]] = defaultdict(dict)
    for kind, job in JOBS.items():
        for key, section in keys_of(job).items():
            name = key.rpartition(".")[2]
            choices = [f"`{value}`" for value in _choices(section.model_fields[name].annotation)]
            values = ", ".join(["a number"] * (len(choices) == 1) + choices)
            entries[key, values, _meaning(section, name)][kind] = _default(kind, key)
    tables = defaultdict(list)
    for (key, values, meaning), defaults in entries.items():
        usual = next(iter(defaults.values()))
        others = [f"{architecture}: {own}" for (_, architecture), own in defaults.items() if own != usual]
        tables[tuple(defaults)].append(f"| `{key}` | {'; '.join([usual, *others])} | {values} | {meaning} |\n")
    header = "| Key | Default | Choices | Meaning |\n| --- | --- | --- | --- |\n"
    order = sorted(tables, key=lambda kinds: (-len(dict(kinds)), list(JOBS).index(kinds[0]), -len(kinds)))
    body = "".join(f"\n## {_title(kinds)}\n\n{header}{''.join(tables[kinds])}" for kinds in order)
    return PAGE.read_text().partition(MARK)[0] + MARK + body


def _title(kinds: tuple[Kind, ...]) -> str:
    def part(task: str) -> str:
        own = [f"`{architecture}`" for other, architecture in kinds if other == task]
        return TITLES.get(task, task) + f" with {' or '.join(own)}" * (len(own) < len(TASKS[task]))

    return "Every task" if len(kinds) == len(JOBS) else " and ".join(map(part, dict(kinds)))


def _default(kind: Kind, key: str) -> str:
    data = {"annotations": ".", "media": "."}
    job = JOBS[kind].model_validate({"task": kind[0], "name": "any", "data": data})
    if key in ("task", "architecture", "name", *(f"data.{name}" for name in data)):
        return ""
    value = reduce(dict.__getitem__, key.split("."), job.model_dump(mode="json"))
    return "" if value in (None, []) else f"`{spelt(value)}`"


def _choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [] if get_origin(annotation) is dict else [own for part in get_args(annotation) for own in _choices(part)]


def _meaning(section: type[BaseModel], name: str) -> str:
    """Raises `StopIteration` for a key with no docstring."""
    return next(found for owner in section.__mro__ if (found := _docstrings(owner).get(name)))


@cache
def _docstrings(owner: type) -> dict[str, str]:
    body = ast.parse(inspect.getsource(owner)).body[0].body if owner.__module__.startswith("vqa_ray") else []
    pairs = (pair for pair in pairwise(body) if tuple(map(type, pair)) == (ast.AnnAssign, ast.Expr))
    return {field.target.id: " ".join(docstring.value.value.split()) for field, docstring in pairs}


if __name__ == "__main__":
    PAGE.write_text(page())
