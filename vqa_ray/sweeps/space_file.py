"""Reads the YAML file of a space, before any job gives its keys their types."""

from typing import Any, NamedTuple

from vqa_ray.errors import UserError, about
from vqa_ray.recipes import SPACES, Tree, checked
from vqa_ray.storage import Place
from vqa_ray.sweeps.axes import Axis, Range
from vqa_ray.sweeps.stage import Values

SHARED = "task", "architecture", "name", "seed", "device", "promote", "data", "train.workers", "train.with_validation"
"""What all trials have alike: it says where they run, or their scores could not be compared."""
RANGE_WORDS = "low", "high", "min", "max"
"""The last two only so that the error can name the right ones."""


class Space(NamedTuple):
    """One file, as it is written."""

    name: str
    fixed: Values
    axes: dict[str, Axis]
    variants: dict[str, Values]
    stages: list[Space]


def read_space(name: str, staged_in: Place | None = None) -> Space:
    """By name or path. A stage is first looked for beside the file that it is `staged_in`."""
    if staged_in and (beside := staged_in.parent / name).is_file():
        name = str(beside)
    path, tree = SPACES.read(name)
    with about(str(path)):
        names, variants = tree.pop("stages", []), tree.pop("variants", {})
        if not (isinstance(names, list) and all(isinstance(each, str) for each in names)):
            raise UserError("stages is a list of spaces, by name or path")
        if not (isinstance(variants, dict) and all(isinstance(each or {}, dict) for each in variants.values())):
            raise UserError("variants holds names, each with its keys and values")
        values = _flat(tree)
        axes = {key: _axis(key, value) for key, value in values.items() if isinstance(value, list | dict)}
        if sum(map(bool, (axes, variants, names))) != 1:
            raise UserError("a space has either keys with lists or ranges, or variants, or stages")
        if staged_in and not axes:
            raise UserError("a stage has keys with lists or ranges")
        variants = {name: _flat(own or {}) for name, own in variants.items()}
    stages = [read_space(each, path) for each in names]
    if len({stage.name for stage in stages}) < len(stages):
        raise UserError(f"{path}: two stages have the same name")
    fixed = {key: value for key, value in values.items() if key not in axes}
    return Space(path.stem, fixed, axes, variants, stages)


def _flat(tree: Tree, prefix: str = "") -> Values:
    """By dotted keys, but for a range's own."""
    flat: Values = {}
    for key, value in tree.items():
        nested = isinstance(value, dict) and value and value.keys().isdisjoint(RANGE_WORDS)
        own = _flat(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
        if twice := own.keys() & flat.keys():
            raise UserError(f"{min(twice)} is given twice")
        flat |= own
    return flat


def _axis(key: str, value: list[Any] | Tree) -> Axis:
    with about(key):
        if is_shared(key) or key.startswith("sweep"):
            raise UserError("it cannot differ between trials" + "; give sweep.seeds" * (key == "seed"))
        if not value or (isinstance(value, dict) and not {"low", "high"} <= value.keys()):
            raise UserError("give a list of values, or a range such as {low: 0.1, high: 0.3}")
        if any(isinstance(each, dict) for each in value):
            raise UserError("list the values of single keys, or write variants")
        return checked(Range, value) if isinstance(value, dict) else value


def is_shared(key: str) -> bool:
    return key in SHARED or key.partition(".")[0] in SHARED
