"""Reads a space, applies overrides to it and its job, and checks every trial."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from vqa_ray.config import Job, Section
from vqa_ray.errors import UserError, about
from vqa_ray.recipes import SPACES, Tree, checked, job_tree, parse_overrides, with_values
from vqa_ray.storage import Place
from vqa_ray.sweeps.stage import Axis, Options, Range, Setting, Stage, Values, ends, value_of

MAX_TRIALS = 10_000
SHARED = "task", "architecture", "name", "seed", "device", "promote", "data", "train.workers", "train.with_validation"
"""What all trials have alike: it says where they run, or their scores could not be compared."""
RANGE_WORDS = "low", "high", "min", "max"
"""The last two only so that the error can name the right ones."""
NO_DATA = {"format": "", "annotations": ".", "media": "."}


class Sweeping(Section):
    sweep: Options = Options()


class Space(NamedTuple):
    """One file, as it is written."""

    name: str
    fixed: Values
    axes: dict[str, Axis]
    variants: dict[str, Values]
    stages: "list[Space]"


@dataclass(frozen=True)
class Sweep:
    name: str
    stages: list[Stage]
    jobs: list[Job]
    """Of each planned setting, with each stage starting from the first setting of those before it."""

    @property
    def trials(self) -> int:
        return sum(stage.trials for stage in self.stages)

    @property
    def is_ablation(self) -> bool:
        return bool(self.stages[0].variants)

    @property
    def shared(self) -> Values:
        """What all its jobs have alike."""
        first, *others = (job.values for job in self.jobs)
        return {key: value for key, value in first.items() if all(own.get(key) == value for own in others)}

    @property
    def identity(self) -> list[Any]:
        """All that decides its trials, and nothing of where they run."""
        jobs = [job.identity for job in self.jobs]
        return [self.plan, jobs, [[repr(stage.axes), *stage.variants] for stage in self.stages]]

    @property
    def plan(self) -> dict[str, Any]:
        """What `--dry-run` gives."""
        stages = [
            {
                "stage": stage.name,
                "kind": "ablation" if stage.variants else "search" if stage.searched else "grid",
                "keys": stage.keys,
                "settings": stage.settings,
                "seeds": stage.seeds,
                "stop_early": stage.stops_early,
            }
            for stage in self.stages
        ]
        return {"trials": self.trials, "stages": stages}


def load_sweep(job: str, name: str, overrides: Sequence[str] = (), needs_data: bool = True) -> Sweep:
    tree, space, given = job_tree(job), _read(name), parse_overrides(overrides)
    if not needs_data and isinstance(data := tree.get("data", {}), dict):
        tree |= {"data": NO_DATA | data}
    parts = space.stages or [space._replace(fixed={})]
    varied = {key for part in parts for key in part.axes}
    lists = {key: given.pop(key).split(",") for key in varied & given.keys() if "," in given[key]}
    if taken := next((key for values in space.variants.values() for key in values if key in given), None):
        raise UserError(f"{taken} is set by the variants of {space.name}; copy that space and edit it")

    stages, jobs, winners = list[Stage](), list[Job](), Values()
    for part in parts:
        tree = with_values(tree, _of_job((space.fixed if not stages else {}) | part.fixed))
        options = {key: value for key, value in (part.fixed | space.fixed | given).items() if key.startswith("sweep")}
        stage = Stage(
            part.name,
            with_values(tree, _of_job(given)),
            checked(Sweeping, with_values({}, options)).sweep,
            {key: lists.get(key) or ([given[key]] if key in given else axis) for key, axis in part.axes.items()},
            part.variants,
            frozenset(part.fixed),
        )
        stages.append(stage := replace(stage, axes=_typed(stage.after(winners))))
        if sum(stage.trials for stage in stages) > MAX_TRIALS:
            raise UserError(f"{space.name} is past the limit of {MAX_TRIALS} trials; give sweep.settings to search it")
        settings = stage.after(winners).planned()
        jobs += _jobs(stage.after(winners), settings)
        winners = stage.handed_on(winners) | settings[0].values
    _check_comparable(jobs)
    return Sweep(space.name, stages, jobs)


def _of_job(values: Values) -> Values:
    return {key: value for key, value in values.items() if not key.startswith("sweep")}


def _read(name: str, staged_in: Place | None = None) -> Space:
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
    stages = [_read(each, path) for each in names]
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
        if _is_shared(key) or key.startswith("sweep"):
            raise UserError("it cannot differ between trials" + "; give sweep.seeds" * (key == "seed"))
        if not value or (isinstance(value, dict) and not {"low", "high"} <= value.keys()):
            raise UserError("give a list of values, or a range such as {low: 0.1, high: 0.3}")
        if any(isinstance(each, dict) for each in value):
            raise UserError("list the values of single keys, or write variants")
        return checked(Range, value) if isinstance(value, dict) else value


def _typed(stage: Stage) -> Mapping[str, Axis]:
    """Its axes with the types of their keys, and each value once."""
    axes: dict[str, Axis] = {}
    for key, axis in stage.axes.items():
        values = [value_of(stage.job(stage.completed({key: value})), key) for value in ends(axis)]
        if not isinstance(axis, Range):
            axes[key] = list({repr(value): value for value in values}.values())
            continue
        with about(f"{stage.name}, {key}"):
            if key in stage.early:
                raise UserError("it changes the features or the vocabulary, which are made first; list its values")
            if (whole := isinstance(values[0], int)) and (axis.step or 1) % 1:
                raise UserError("its step should be a whole number")
        axes[key] = axis.model_copy(update={"whole": whole})
    return axes


def _jobs(stage: Stage, settings: Sequence[Setting]) -> list[Job]:
    jobs, names = list(map(stage.checked, settings)), dict[str, str]()
    for name, job in zip(stage.variants, jobs, strict=False):
        if (other := names.setdefault(repr(job.values), name)) != name:
            raise UserError(f"{stage.name}: the variants {other} and {name} are the same job")
    return jobs


def _check_comparable(jobs: Sequence[Job]) -> None:
    if jobs[0].train.with_validation:
        raise UserError("train.with_validation=true leaves nothing to rank on; give it to a run of the winner")
    first, *others = ({key: value for key, value in job.values.items() if _is_shared(key)} for job in jobs)
    if key := next((key for own in others for key in first | own if first.get(key) != own.get(key)), None):
        raise UserError(f"{key} cannot differ between trials")


def _is_shared(key: str) -> bool:
    return key in SHARED or key.partition(".")[0] in SHARED
