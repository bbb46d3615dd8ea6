"""A job, from its file and `KEY=VALUE` overrides."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from vqa_ray.config import Job, Labels, Scoring, dotted
from vqa_ray.errors import UserError, nearest
from vqa_ray.recipes.checking import WrongKey, checked
from vqa_ray.recipes.files import JOBS, SPACES, Tree, line_of
from vqa_ray.tasks import TASKS

__all__ = ["JOBS", "SPACES", "Tree", "checked"]

Overrides = Sequence[str] | Mapping[str, Any]
"""`KEY=VALUE` texts, or values by their keys."""


def load_job(name: str, overrides: Overrides = ()) -> Job:
    try:
        return parse_job(job_tree(name), overrides)
    except WrongKey as error:
        if error.key not in parse_overrides(overrides) and (line := line_of(error.key, path := JOBS.find(name))):
            raise UserError(f"{path}, line {line}: {error}") from error
        raise


def job_tree(name: str) -> Tree:
    """A file may nest a key, write it as an override does, or mix the two."""
    path, tree = JOBS.read(name)
    values: dict[str, Any] = {}
    for key, value in _leaves(tree):
        if rival := next((own for own in values if f"{own}.".startswith(f"{key}.") or key.startswith(f"{own}.")), None):
            raise UserError(f"{path}, line {line_of(key, path)}: {min(key, rival)} is given twice")
        if value == "" and not key.startswith("data.columns."):
            value = None
        if value is not None or "." in key:  # A section's keys may all be commented out.
            values[key] = value
    own_name = re.sub(r"[^\w.-]+", "-", path.stem, flags=re.ASCII).strip("_.-")
    return with_values({"name": own_name or tree.get("task")}, values)


def _leaves(tree: Tree, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if value and isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def parse_job(tree: Tree, overrides: Overrides = ()) -> Job:
    tree = with_values(tree, parse_overrides(overrides))
    return checked(job_class(tree), tree | {"data": tree.get("data") or {}})


def job_class(tree: Tree) -> type[Job]:
    task = str(tree.get("task") or "")
    if task not in TASKS:
        raise WrongKey(f"task: {task!r} is not a task; {nearest(task, TASKS)}", "task")
    architecture = str(tree.get("architecture", next(iter(TASKS[task]))))
    if architecture not in TASKS[task]:
        hint = nearest(architecture, TASKS[task])
        raise WrongKey(f"architecture: {task} has no {architecture}; {hint}", "architecture")
    return TASKS[task][architecture]


def parse_labels(overrides: Sequence[str]) -> Labels:
    return checked(Scoring, with_values({"data": {}}, parse_overrides(overrides))).data


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    """In the order of each key's last use. Texts stay text: the schema knows which are numbers."""
    if isinstance(overrides, Mapping):
        return dotted(dict(overrides))
    values: dict[str, str] = {}
    for override in overrides:
        key, equals, value = override.partition("=")
        if not equals:
            raise UserError(f"{override} is not an override; write KEY=VALUE")
        values.pop(key, None)
        values[key] = value
    return values


def with_values(tree: Tree, values: Mapping[str, Any]) -> Tree:
    """`tree` with `values`, by their dotted keys."""
    for key, value in values.items():
        tree = _with(tree, key.split("."), value)
    return tree


def _with(tree: Any, path: list[str], value: Any) -> Any:
    if not path:
        return value
    branch = tree if isinstance(tree, dict) else {}
    return branch | {path[0]: _with(branch.get(path[0]), path[1:], value)}
