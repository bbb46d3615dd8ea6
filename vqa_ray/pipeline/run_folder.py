"""A run's identity, and what it keeps between commands."""

import hashlib
import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

from filelock import FileLock, Timeout

from vqa_ray.config import Job
from vqa_ray.errors import UserError
from vqa_ray.features.dataset import Dataset
from vqa_ray.features.keys import file_key
from vqa_ray.features.stream import Streams, pin_stream
from vqa_ray.workspace import Workspace, whole_file


@dataclass(frozen=True)
class RunFolder:
    path: Path
    revisions: dict[str, str]
    """Of each encoder's weights."""

    @property
    def report(self) -> Path:
        return self.path / "report"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    def attempt(self) -> str:
        """A name that lasts through interruptions, until `clear`."""
        if not (attempt := self._read("attempt.json")):
            self._write("attempt.json", attempt := uuid4().hex)
        return str(attempt)

    def result(self) -> dict[str, Any] | None:
        return self._read("result.json")

    def keep_report(self, files: Mapping[str, bytes]) -> Path:
        for name, content in files.items():
            with whole_file(self.report / name) as file:
                file.write(content)
        return self.report

    def finish(self, result: dict[str, Any]) -> None:
        self._write("result.json", result)
        shutil.rmtree(self.checkpoints, ignore_errors=True)

    def clear(self) -> None:
        if self.path.exists():
            shutil.rmtree(self.path)

    def _read(self, name: str) -> Any:
        return json.loads((self.path / name).read_bytes()) if (self.path / name).exists() else None

    def _write(self, name: str, value: object) -> None:
        with whole_file(self.path / name) as file:
            file.write(json.dumps(value).encode())


@contextmanager
def claim(job: Job, dataset: Dataset, streams: Streams, workspace: Workspace) -> Iterator[RunFolder]:
    """The folder of this job on this data, held against other drivers."""
    streams = streams | {name: pin_stream(settings, workspace) for name, settings in job.own_encoders.items()}
    # The device is left out, so that a run can resume on other hardware.
    identity = [
        job.model_dump(mode="json", exclude={"device"}),
        dataset.fingerprint,
        [s.fingerprint for s in streams.values()],
        *map(file_key, job.files),
        *(dataset.examples[column].to_pylist() for column in ("media", "path") if job.indexes),
    ]
    name = f"{job.name}-{hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]}"
    try:
        lock = FileLock(workspace.runs / f"{name}.lock").acquire(timeout=0)
    except Timeout:
        raise UserError(f"another process is running this same job ({name}); wait for it to end") from None
    with lock:
        yield RunFolder(workspace.runs / name, {name: stream.weights.revision for name, stream in streams.items()})
