"""Checks keys and values against a schema, and words the first fault."""

from typing import get_args

from pydantic import BaseModel, ValidationError

from vqa_ray.config import Section, Split
from vqa_ray.errors import UserError, nearest
from vqa_ray.recipes.files import Tree


class WrongKey(UserError):
    """One key is unknown, or has a wrong value."""

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key


def checked[S: Section](schema: type[S], tree: Tree) -> S:
    try:
        return schema.model_validate(tree)
    except ValidationError as error:
        raise _explain(error, schema) from error


def keys_of(section: type[BaseModel], prefix: str = "") -> dict[str, type[BaseModel]]:
    """Each dotted key, and the section that holds it."""
    keys: dict[str, type[BaseModel]] = {}
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            keys |= keys_of(field.annotation, f"{prefix}{name}.")
        else:
            keys[f"{prefix}{name}"] = section
    return keys


def _explain(error: ValidationError, schema: type[Section]) -> WrongKey:
    problems, keys = error.errors(), keys_of(schema)
    for problem in problems:
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            value = problem["input"]
            while isinstance(value, dict) and value:
                name, value = next(iter(value.items()))
                key += f".{name}"
            by_last_name = [valid for valid in keys if valid.endswith(f".{key.rpartition('.')[2]}")]
            return WrongKey(f"unknown key {key}; {nearest(key, by_last_name or keys)}", key)
        if problem["loc"][-1:] == ("[key]",):
            key, wrong = f"data.{problem['loc'][1]}", str(problem["input"])
            return WrongKey(f"{key}: unknown split {wrong}; {nearest(wrong, get_args(Split))}", f"{key}.{wrong}")
    if missing := [".".join(map(str, problem["loc"])) for problem in problems if problem["type"] == "missing"]:
        return WrongKey(f"the command needs {' '.join(f'{key}=…' for key in missing)}")
    problem = problems[0]
    parts = list(map(str, problem["loc"]))
    key = deep if (deep := ".".join(parts[:3])) in keys else ".".join(parts[:2])
    if problem["type"] == "value_error":
        return WrongKey(f"{key}{key and ': '}{problem['ctx']['error']}", key)
    if problem["type"] == "model_type":
        return WrongKey(f"{key} holds keys, such as {next(own for own in keys if own.startswith(f'{key}.'))}", key)
    return WrongKey(f"{key}={problem['input']}: {problem['msg']}", key)
