"""A run's identity, and what it keeps between commands."""

import hashlib
import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

from filelock import FileLock, Timeout

from vqa_ray.config import Job
from vqa_ray.errors import UserError
from vqa_ray.features.dataset import Dataset
from vqa_ray.features.keys import file_key
from vqa_ray.features.stream import Streams, pin_stream
from vqa_ray.workspace import Workspace, read_json, whole_file, write_json


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def report(self) -> Path:
        return self.path / "report"

    @property
    def page(self) -> Path:
        return self.report / "report.html"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    def part(self, name: str) -> "RunFolder":
        """Of a run within a sweep."""
        return RunFolder(self.path / "winners" / name)

    def attempt(self) -> str:
        """A name that lasts through interruptions, until `clear`."""
        if not (attempt := read_json(self.path / "attempt.json")):
            write_json(self.path / "attempt.json", attempt := uuid4().hex)
        return str(attempt)

    def result(self) -> dict[str, Any] | None:
        return read_json(self.path / "result.json")

    def keep_report(self, files: Mapping[str, bytes]) -> Path:
        for name, content in files.items():
            with whole_file(self.report / name) as file:
                file.write(content)
        return self.report

    def finish(self, result: dict[str, Any]) -> None:
        write_json(self.path / "result.json", result)
        shutil.rmtree(self.checkpoints, ignore_errors=True)

    def clear(self) -> None:
        if self.path.exists():
            shutil.rmtree(self.path)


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


@contextmanager
def claim(title: str, identity: object, workspace: Workspace) -> Iterator[RunFolder]:
    """The folder of the work with that `identity`, held against other drivers."""
    name = f"{title}-{hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]}"
    try:
        lock = FileLock(workspace.runs / f"{name}.lock").acquire(timeout=0)
    except Timeout:
        raise UserError(f"another process is running this same job ({name}); wait for it to end") from None
    with lock:
        yield RunFolder(workspace.runs / name)
