"""A job's examples, tied to their files' content."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self, get_args

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from vqa_ray.config import Job, Split
from vqa_ray.datasets import read_examples
from vqa_ray.datasets.choices import commonest_answers, with_derived_choices
from vqa_ray.datasets.examples import with_column
from vqa_ray.datasets.locate import locate_media
from vqa_ray.datasets.splits import assign_splits
from vqa_ray.datasets.table import under_one_name
from vqa_ray.errors import UserError, some
from vqa_ray.features.inputs import Inputs
from vqa_ray.features.keys import Spread, file_keys
from vqa_ray.workspace import Workspace

FINGERPRINTED = "media_key", "split", "question", "references", "kinds", "choices", "captions", "entailed", "labels"
MISSING = "no such file in data.media"


@dataclass(frozen=True)
class Dataset:
    examples: pa.Table
    """`examples.SCHEMA`, with each file's `path` and `media_key`."""
    failures: dict[str, str] = field(default_factory=dict)
    """Why each file that has no features has none, by its `media` name."""
    lost: Counter[Split] = field(default_factory=Counter)
    """How many examples of each split those files held."""
    left_out: Counter[str] = field(default_factory=Counter)
    """How many other examples are not in `examples`, by cause."""
    derived_choices: int = 0
    """How many questions got their choices from us."""
    copies: list[list[str]] = field(default_factory=list)
    """Each set of `media` names whose files have the same bytes."""

    @classmethod
    def read(
        cls,
        job: Job,
        workspace: Workspace,
        unsplit: Split | None = None,
        held_out: bool = False,
        spread: Spread | None = None,
    ) -> Self:
        """The job's examples that have references, or only the `held_out` ones.

        Those with no split join `unsplit`, or are divided.
        """
        labelled = pc.list_value_length(pc.field("references")) > 0
        annotations = _annotations(job, unsplit, job.uses_labels)
        dataset = cls(annotations).without(~labelled, "without_references")
        if not len(dataset.examples):
            lack = "questions without answers; predict --split answers those" if job.asks else "no captions"
            if job.asks and job.data.format == "table":
                lack += ". If a column holds the answers, give data.columns.answer=NAME"
            raise UserError(f"data.annotations holds {lack}")
        for cause, unusable in job.unusable(dataset.examples).items():
            dataset = dataset.without(pa.array(unusable), cause)
            if not len(dataset.examples):
                raise UserError(f"data.annotations holds only examples {cause.replace('_', ' ')}")
        dataset = dataset._located(job, workspace, not len(dataset.split("val")), spread)
        if job.training_references:
            dataset = dataset.with_first_references(job.training_references)
        if held_out:
            dataset = dataset.without(pc.field("split") == "train", "in_the_training_split")
        return dataset._with_choices(job, annotations).without_media(dataset.failures)

    @classmethod
    def read_split(
        cls, job: Job, workspace: Workspace, name: Split, unsplit: Split | None = None, spread: Spread | None = None
    ) -> Self:
        """Every example of one split, even those with no references or no file. No other split's media are needed."""
        dataset = cls(annotations := _annotations(job, unsplit))
        carve = not len(dataset.split("val"))
        sources = [name, *["train"] * (carve and name == "val")]
        if not annotations["split"].null_count:  # Otherwise a copy or a group in any split decides an open file's side.
            dataset = cls(annotations.filter(among("split", sources)))
        if len(dataset.examples):
            dataset = dataset._located(job, workspace, carve, spread)
        if not len(examples := dataset.split(name)):
            raise UserError(f"data.annotations has no {name} split")
        media = set(examples["media"].to_pylist())
        failures = {file: why for file, why in dataset.failures.items() if file in media}
        return cls(examples, failures)._with_choices(job, annotations)

    def _located(self, job: Job, workspace: Workspace, carve: bool, spread: Spread | None) -> Self:
        """With paths, keys and splits. The examples of `failures` are still there."""
        files = locate_media(self.examples, job.data)
        examples = under_one_name(self.examples, files) if job.data.format == "table" else self.examples
        names = examples["media"].to_pylist()
        keys, unreadable = file_keys(files.values(), workspace.hashes, spread)
        paths = {name: str(file) for name, file in files.items()}
        located = [paths.get(name) for name in names]
        examples = examples.append_column("path", pa.array(located, pa.string()))
        examples = examples.append_column(
            "media_key", pa.array([keys.get(path or "") for path in located], pa.string())
        )
        identities = pc.coalesce(examples["media_key"], examples["media"]).to_pylist()
        splits = assign_splits(
            identities, examples["split"].to_pylist(), job.data, carve, examples["group"].to_pylist()
        )
        dataset = replace(self, examples=examples, copies=_copies(names, identities)).with_splits(splits)
        dataset = dataset.without(pc.field("split").is_null(), "in_two_splits")
        failures: dict[str, str] = {}
        for row in dataset.examples.filter(pc.field("media_key").is_null()).select(["media", "origin"]).to_pylist():
            name, cited = row["media"], f", though {row['origin']} names it" if row["origin"] else ""
            failures.setdefault(name, unreadable[paths[name]] if name in paths else f"{MISSING}{cited}")
        return replace(dataset, failures=failures)

    def _with_choices(self, job: Job, annotations: pa.Table) -> Self:
        if not job.chooses:  # The choices of a multiple-choice file would give an open-ended model the answer.
            return self._with("choices", pa.nulls(len(self.examples), self.examples["choices"].type))
        examples, derived = with_derived_choices(self.examples, job.data.split_seed, commonest_answers(annotations))
        return replace(self, examples=examples, derived_choices=derived)

    def with_validation_in_training(self) -> Self:
        return self.with_splits(pc.if_else(pc.equal(self.examples["split"], "val"), "train", self.examples["split"]))

    def with_splits(self, splits: pa.Array | list[Split | None]) -> Self:
        return self._with("split", splits)

    def with_first_references(self, count: int) -> Self:
        """Only the training split loses any: scores use every reference."""
        references, training = self.examples["references"], pc.equal(self.examples["split"], "train")
        return self._with("references", pc.if_else(training, pc.list_slice(references, 0, count), references))

    def _with(self, column: str, values: object) -> Self:
        return replace(self, examples=with_column(self.examples, column, values))

    def without(self, unwanted: pc.Expression | pa.Array, cause: str) -> Self:
        kept = self.examples.filter(pc.invert(unwanted))
        return replace(self, examples=kept, left_out=self.left_out + Counter({cause: len(self.examples) - len(kept)}))

    def without_media(self, failures: Mapping[str, str]) -> Self:
        failed = among("media", failures)
        lost = self.lost + Counter(self.examples.filter(failed)["split"].to_pylist())
        return replace(self, examples=self.examples.filter(~failed), failures={**self.failures, **failures}, lost=lost)

    def without_inputs(self, inputs: Inputs, errors: Mapping[str, str]) -> Self:
        """Less the files of the examples whose `inputs` have `errors`, by key."""
        if not errors:
            return self
        media = self.examples["media"].to_pylist()
        return self.without_media({media[row]: errors[key] for row, key in inputs.owners(errors.keys())})

    def split(self, name: Split) -> pa.Table:
        return self.examples.filter(pc.field("split") == name)

    @property
    def last_held_out(self) -> pa.Table:
        return self.split("test") or self.split("val")

    @property
    def media(self) -> pa.Table:
        """The `media_key` and `split` of each file."""
        return self.examples.group_by(["media_key", "split"]).aggregate([])

    @cached_property
    def fingerprint(self) -> str:
        """Changes with any label, split or file's content, and not with where the files lie."""
        digest = hashlib.sha256()
        for column in FINGERPRINTED:
            digest.update(msgspec.json.encode(self.examples[column].to_pylist()))
        return digest.hexdigest()[:24]

    @property
    def counts(self) -> dict[str, int]:
        """Of the examples in each split, and of those that are left out."""
        counts: dict[str, int] = {split: len(self.split(split)) for split in get_args(Split)}
        counts |= {"without_features": self.lost.total(), **self.left_out}
        return counts | ({"with_derived_choices": self.derived_choices} if self.derived_choices else {})

    @property
    def listed_failures(self) -> list[dict[str, str]]:
        return [{"media": media, "reason": reason} for media, reason in self.failures.items()]

    def check_losses(self, allowed: float, **details: object) -> None:
        """Fails past the `allowed` share of all examples, or past half of a split, which that share can hide."""
        limits = [("", self.lost.total(), len(self.examples), allowed)]
        limits += [(f"{name} ", lost, len(self.split(name)), max(allowed, 0.5)) for name, lost in self.lost.items()]
        for name, lost, kept, limit in limits:
            if lost > limit * (lost + kept):
                reasons = some(f"{media} ({reason})" for media, reason in self.failures.items())
                raise UserError(
                    f"{lost} of {lost + kept} {name}examples have no features, "
                    f"more than data.max_lost_share={allowed} allows: {reasons}",
                    **{"failures": self.listed_failures} | details,
                )

    def check_trainable(self, job: Job) -> None:
        self.check_losses(job.data.max_lost_share)
        if not len(self.split("train")):
            raise UserError("data.annotations has no training examples")
        if not (len(self.split("val")) or job.train.with_validation):
            raise UserError("no file falls in the validation split; add files or groups, or give a split column")


def _annotations(job: Job, unsplit: Split | None, with_labels: bool = False) -> pa.Table:
    examples = read_examples(job.data, with_labels, job.asks)
    if job.asks != (examples["question"].null_count == 0):
        raise UserError(f"data.format: {job.data.format} does not hold examples for the task {job.task}")
    return with_column(examples, "split", examples["split"].fill_null(unsplit)) if unsplit else examples


def _copies(names: Sequence[str], keys: Sequence[str]) -> list[list[str]]:
    alike = defaultdict(list)
    for name, key in dict(zip(names, keys, strict=True)).items():
        alike[key].append(name)
    return [own for own in alike.values() if len(own) > 1]


def among(column: str, values: Collection[str | None]) -> pc.Expression:
    return pc.field(column).isin(pa.array(list(values), pa.string()))
