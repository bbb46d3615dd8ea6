"""A job's examples, tied to their files' content and to the feature store."""

import hashlib
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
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
    failures: dict[str, str]
    """Why each file that has no features has none, by its `media` name."""
    left_out: dict[str, int]
    """How many examples are not in `examples`, by cause."""

    @classmethod
    def read(cls, job: Job, workspace: Workspace, splits: Collection[Split] | None = None) -> Self:
        """The job's examples, or those in `splits`. It reads only files that it has not hashed before."""
        examples = read_examples(job.data)
        if ("question" in job.streams) != (examples["question"].null_count == 0):
            raise UserError(f"data.format: {job.data.format} does not hold examples for the task {job.task}")
        names = examples["media"].to_pylist()
        paths = locate_media(examples, job.data)
        keys, unreadable = file_keys(set(paths.values()), workspace.hashes)
        examples = examples.append_column("path", pa.array(map(paths.get, names), pa.string()))
        examples = examples.append_column(
            "media_key", pa.array((keys.get(paths.get(n, "")) for n in names), pa.string())
        )
        for column in job.streams.keys() - {"media"}:
            texts = examples[column].to_pylist()
            examples = examples.append_column(f"{column}_key", pa.array(content_key(t.encode()) for t in texts))

        # Splits come before failures are dropped, so that a lost file moves no other.
        given = examples["split"].to_pylist()
        identities = pc.coalesce(examples["media_key"], examples["media"]).to_pylist()
        sides = pa.array(assign_splits(identities, given, job.data), pa.string())
        examples = examples.set_column(examples.column_names.index("split"), "split", sides)
        if splits:
            examples = examples.filter(among("split", splits))
            names = examples["media"].to_pylist()

        failures = {name: "no such file in data.media" for name in names if name not in paths}
        failures |= {name: unreadable[paths[name]] for name in names if paths.get(name) in unreadable}
        return (
            cls(examples, {}, {})
            .without_media(failures)
            .without(pc.field("split").is_null(), "in_two_splits")
            .without(pc.list_value_length(pc.field("references")) == 0, "without_references")
        )

    def without(self, unwanted: pc.Expression, cause: str) -> Self:
        kept = self.examples.filter(~unwanted)
        count = self.left_out.get(cause, 0) + len(self.examples) - len(kept)
        return type(self)(kept, self.failures, self.left_out | {cause: count})

    def without_media(self, failures: Mapping[str, str]) -> Self:
        dataset = self.without(among("media", failures), "without_features")
        return type(self)(dataset.examples, self.failures | dict(failures), dataset.left_out)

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
        lost = self.left_out["without_features"]
        total = lost + len(self.examples)
        if lost > allowed * total:
            reasons = some(f"{media} ({reason})" for media, reason in self.failures.items())
            raise UserError(
                f"{lost} of {total} examples have no features, more than data.max_lost_share={allowed} "
                f"allows: {reasons}",
                **{"failures": self.listed_failures} | details,
            )


def among(column: str, values: Collection[str]) -> pc.Expression:
    return pc.field(column).isin(pa.array(list(values), pa.string()))
