"""Finds a job file by name or path, applies `KEY=VALUE` overrides and checks the result."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError

from vqa_ray.config import Job, Labels, Scoring, Section, Split
from vqa_ray.errors import UserError, nearest
from vqa_ray.tasks import TASKS

S = TypeVar("S", bound=Section)

_PACKAGE = Path(__file__).parent
# Inside the package once installed from a wheel, and beside it in a checkout.
JOBS = _PACKAGE / "jobs" if (_PACKAGE / "jobs").is_dir() else _PACKAGE.parent / "jobs"


def load_job(name: str, overrides: Sequence[str] = ()) -> Job:
    shipped = {path.stem: path for path in sorted(JOBS.glob("*.yaml"))}
    path = shipped.get(name, Path(name))
    if not path.is_file():
        raise UserError(f"{name} is not a job file or a job's name; {nearest(name, shipped)}")
    try:
        tree = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(tree, dict):
        raise UserError(f"{path} is not a job: it should hold keys and values, such as `task: caption`")
    return parse_job({"name": path.stem} | tree, overrides)


def parse_job(tree: dict[str, Any], overrides: Sequence[str] = ()) -> Job:
    tree = _overridden(tree, overrides)
    task = str(tree.get("task") or "")
    if task not in TASKS:
        raise UserError(f"task: {task!r} is not a task; {nearest(task, TASKS)}")
    architecture = str(tree.get("architecture", next(iter(TASKS[task]))))
    if architecture not in TASKS[task]:
        raise UserError(f"architecture: {task} has no {architecture}; {nearest(architecture, TASKS[task])}")
    return _checked(TASKS[task][architecture], tree)


def parse_labels(overrides: Sequence[str]) -> Labels:
    return _checked(Scoring, _overridden({}, overrides)).data


def _overridden(tree: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    for override in overrides:
        key, equals, value = override.partition("=")
        if not equals:
            raise UserError(f"{override} is not an override; write KEY=VALUE")
        tree = _with(tree, key.split("."), value)  # As text: the schema knows which values are numbers.
    return tree


def _checked(schema: type[S], tree: dict[str, Any]) -> S:
    try:
        return schema.model_validate({"data": {}} | tree)
    except ValidationError as error:
        raise UserError(_explain(error, schema)) from error


def _with(tree: Any, path: list[str], value: str) -> Any:
    if not path:
        return value
    branch = tree if isinstance(tree, dict) else {}
    return branch | {path[0]: _with(branch.get(path[0]), path[1:], value)}


def _explain(error: ValidationError, schema: type[Section]) -> str:
    problems = error.errors()
    keys = _keys(schema)
    for problem in problems:
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            value = problem["input"]
            while isinstance(value, dict) and value:
                name, value = next(iter(value.items()))
                key += f".{name}"
            by_last_name = [valid for valid in keys if valid.endswith(f".{key.rpartition('.')[2]}")]
            return f"unknown key {key}; {nearest(key, by_last_name or keys)}"
        if problem["loc"][-1:] == ("[key]",):
            wrong = str(problem["input"])
            return f"data.{problem['loc'][1]}: unknown split {wrong}; {nearest(wrong, get_args(Split))}"
    if missing := [".".join(map(str, problem["loc"])) for problem in problems if problem["type"] == "missing"]:
        return f"the command needs {' '.join(f'{key}=…' for key in missing)}"
    problem = problems[0]
    key = ".".join(map(str, problem["loc"][:2]))
    if problem["type"] == "value_error":
        return f"{key}{key and ': '}{problem['ctx']['error']}"
    return f"{key}={problem['input']}: {problem['msg']}"


def _keys(section: type[BaseModel], prefix: str = "") -> list[str]:
    keys = []
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            keys += _keys(field.annotation, f"{prefix}{name}.")
        else:
            keys.append(f"{prefix}{name}")
    return keys
