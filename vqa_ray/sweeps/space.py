"""A sweep: a space joined to its job and overrides, with every trial checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from vqa_ray.config import Job, Section
from vqa_ray.errors import UserError, about
from vqa_ray.recipes import checked, job_tree, parse_overrides, with_values
from vqa_ray.sweeps.axes import Axis, Range, ends
from vqa_ray.sweeps.space_file import is_shared, read_space
from vqa_ray.sweeps.stage import Options, Setting, Stage, Values, value_of

MAX_TRIALS = 10_000
NO_DATA = {"format": "", "annotations": ".", "media": "."}


class Sweeping(Section):
    """So that an error names an option as it is typed, such as `sweep.seeds`."""

    sweep: Options = Options()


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
    tree, space, given = job_tree(job), read_space(name), parse_overrides(overrides)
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
    """Without the `sweep.*` options."""
    return {key: value for key, value in values.items() if not key.startswith("sweep")}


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
    first, *others = ({key: value for key, value in job.values.items() if is_shared(key)} for job in jobs)
    if key := next((key for own in others for key in first | own if first.get(key) != own.get(key)), None):
        raise UserError(f"{key} cannot differ between trials")
