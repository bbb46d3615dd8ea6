"""A run's identity, and what it keeps between commands."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Self
from uuid import uuid4

from vqa_ray.config import Job
from vqa_ray.errors import UserError, nearest
from vqa_ray.features.dataset import Dataset
from vqa_ray.features.keys import file_key
from vqa_ray.features.stream import Streams, pin_stream
from vqa_ray.pipeline.saved_inputs import MANIFEST
from vqa_ray.storage import Place, portable
from vqa_ray.storage.files import children, read_json, remove_folder, write_bytes, write_json
from vqa_ray.storage.locks import lock
from vqa_ray.workspace import Workspace


@dataclass(frozen=True)
class RunFolder:
    path: Place

    @classmethod
    def of(cls, title: str, identity: object, workspace: Workspace) -> Self:
        digest = hashlib.sha256(json.dumps(portable(identity), sort_keys=True).encode()).hexdigest()
        return cls(workspace.runs / f"{title}-{digest[:16]}")

    @classmethod
    def named(cls, name: str, workspace: Workspace) -> Self:
        """That of a run that has finished, or can be resumed."""
        folders = {path.name: cls(path) for path in children(workspace.runs) if path.suffix != ".lock"}
        if (folder := folders.get(name)) and ("training" in (folder.result() or {}) or folder.is_resumable):
            return folder
        unfinished = [name for name, folder in folders.items() if folder.is_resumable]
        hint = nearest(name, unfinished) if unfinished else f"{workspace.root} has no unfinished run"
        raise UserError(f"--resume: no run is named {name}; {hint}")

    @contextmanager
    def claimed(self) -> Iterator[Self]:
        """Held against other drivers."""
        refusal = f"another process is running this same job ({self.path.name}); wait for it to end"
        with lock(self.path.parent / f"{self.path.name}.lock", refusal):
            yield self

    @property
    def is_resumable(self) -> bool:
        return (self.checkpoints / MANIFEST).is_file()

    @property
    def report(self) -> Place:
        return self.path / "report"

    @property
    def page(self) -> Place:
        return self.report / "report.html"

    @property
    def checkpoints(self) -> Place:
        return self.path / "checkpoints"

    def part(self, name: str) -> RunFolder:
        """Of a run within a sweep."""
        return RunFolder(self.path / "winners" / name)

    def attempt(self) -> str:
        """A name that lasts through interruptions, until `clear`."""
        if not (attempt := read_json(self.path / "attempt.json")):
            write_json(self.path / "attempt.json", attempt := uuid4().hex)
        return str(attempt)

    def result(self) -> dict[str, Any] | None:
        return read_json(self.path / "result.json")

    def keep_report(self, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            write_bytes(self.report / name, content)

    def finish(self, result: dict[str, Any]) -> None:
        write_json(self.path / "result.json", result)
        remove_folder(self.checkpoints)

    def clear(self) -> None:
        (self.path / "result.json").unlink(missing_ok=True)  # First, or an interruption could leave it alone.
        remove_folder(self.path)


class Sources(NamedTuple):
    identity: list[Any]
    """All that makes a run what it is."""
    facts: dict[str, str]
    """What MLflow shows of that, beside the job."""


def sources_of(job: Job, dataset: Dataset, streams: Streams, workspace: Workspace) -> Sources:
    streams = streams | {name: pin_stream(settings, workspace) for name, settings in job.own_encoders.items()}
    identity = [
        job.identity,
        dataset.fingerprint,
        [s.fingerprint for s in streams.values()],
        *map(file_key, job.files),
        *(dataset.examples[column].to_pylist() for column in ("media", "path") if job.indexes),
    ]
    revisions = {f"weights.{name}": stream.weights.revision for name, stream in streams.items()}
    return Sources(identity, {"data.fingerprint": dataset.fingerprint} | revisions)
