"""A job's examples, tied to their files' content."""

import hashlib
import json
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from vqa_ray.config import Job, Split
from vqa_ray.datasets import read_examples
from vqa_ray.datasets.locate import locate_media
from vqa_ray.datasets.splits import assign_splits
from vqa_ray.errors import UserError, some
from vqa_ray.features.keys import content_key, file_keys
from vqa_ray.workspace import Workspace


@dataclass(frozen=True)
class Dataset:
    examples: pa.Table
    """`examples.SCHEMA`, with each file's `path` and a `<stream>_key` for each stream."""
    failures: dict[str, str] = field(default_factory=dict)
    """Why each file that has no features has none, by its `media` name."""
    lost: Counter[Split] = field(default_factory=Counter)
    """How many examples of each split those files held."""
    left_out: Counter[str] = field(default_factory=Counter)
    """How many other examples are not in `examples`, by cause."""

    @classmethod
    def read(cls, job: Job, workspace: Workspace, unsplit: Split | None = None, held_out: bool = False) -> Self:
        """The job's examples, or only the `held_out` ones. Those with no split join `unsplit`, or are divided."""
        examples = read_examples(job.data)
        if ("question" in job.streams) != (examples["question"].null_count == 0):
            raise UserError(f"data.format: {job.data.format} does not hold examples for the task {job.task}")
        names = examples["media"].to_pylist()
        paths = locate_media(examples, job.data)
        keys, unreadable = file_keys(set(paths.values()), workspace.hashes)
        columns = {"path": [paths.get(name) for name in names]}
        columns["media_key"] = [keys.get(path or "") for path in columns["path"]]
        for column in job.streams.keys() - {"media"}:
            columns[f"{column}_key"] = [content_key(text.encode()) for text in examples[column].to_pylist()]
        for column, values in columns.items():
            examples = examples.append_column(column, pa.array(values, pa.string()))

        identities = pc.coalesce(examples["media_key"], examples["media"]).to_pylist()
        given = [split or unsplit for split in examples["split"].to_pylist()]
        dataset = cls(examples).with_splits(pa.array(assign_splits(identities, given, job.data), pa.string()))
        dataset = dataset.without(pc.field("split").is_null(), "in_two_splits")
        dataset = dataset.without(pc.list_value_length(pc.field("references")) == 0, "without_references")
        if job.training_references:
            dataset = dataset.with_first_references(job.training_references)
        if held_out:
            dataset = dataset.without(pc.field("split") == "train", "in_the_training_split")
        unhashed = dataset.examples.filter(pc.field("media_key").is_null())["media"].to_pylist()
        return dataset.without_media(
            {name: unreadable[paths[name]] if name in paths else "no such file in data.media" for name in unhashed}
        )

    def with_splits(self, splits: pa.Array) -> Self:
        return self._with("split", splits)

    def with_first_references(self, count: int) -> Self:
        """Only the training split loses any: scores use every reference."""
        references, training = self.examples["references"], pc.equal(self.examples["split"], "train")
        return self._with("references", pc.if_else(training, pc.list_slice(references, 0, count), references))

    def _with(self, column: str, values: pa.Array) -> Self:
        examples = self.examples.set_column(self.examples.column_names.index(column), column, values)
        return replace(self, examples=examples)

    def without(self, unwanted: pc.Expression, cause: str) -> Self:
        kept = self.examples.filter(~unwanted)
        return replace(self, examples=kept, left_out=self.left_out + Counter({cause: len(self.examples) - len(kept)}))

    def without_media(self, failures: Mapping[str, str]) -> Self:
        failed = among("media", failures)
        lost = self.lost + Counter(self.examples.filter(failed)["split"].to_pylist())
        return replace(self, examples=self.examples.filter(~failed), failures={**self.failures, **failures}, lost=lost)

    def split(self, name: Split) -> pa.Table:
        return self.examples.filter(pc.field("split") == name)

    @property
    def media(self) -> pa.Table:
        """The `media_key` and `split` of each file."""
        return self.examples.group_by(["media_key", "split"]).aggregate([])

    @property
    def fingerprint(self) -> str:
        """Changes with any label, split or file's content, and not with where the files lie."""
        digest = hashlib.sha256()
        for column in ("media_key", "split", "question", "references", "kind"):
            digest.update(json.dumps(self.examples[column].to_pylist()).encode())
        return digest.hexdigest()[:24]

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

    def check_trainable(self, allowed: float) -> None:
        self.check_losses(allowed)
        if not len(self.split("train")):
            raise UserError("data.annotations has no training examples")
        if not len(self.split("val")):
            raise UserError("no file falls in the validation split; add data, or raise data.val_share")


def among(column: str, values: Collection[str]) -> pc.Expression:
    return pc.field(column).isin(pa.array(list(values), pa.string()))
