"""The folder that holds features, unfinished runs and, by default, MLflow's records."""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Self
from uuid import uuid4

from vqa_ray.errors import UserError


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def at(cls, location: str | os.PathLike[str] | None) -> Self:
        location = os.environ.get("VQA_RAY_WORKSPACE") or "workspace" if location is None else location
        if "://" in str(location):
            raise UserError(f"the workspace {location} is a URL; give a local or mounted folder")
        root = Path(location).expanduser().resolve()
        if "runtime_resources" in root.parts:
            raise UserError(
                f"the workspace {root} would be deleted with the Ray job's working directory; "
                "give --workspace an absolute path"
            )
        if root.is_file():
            raise UserError(f"the workspace {root} is a file; give a folder")
        return cls(root)

    @property
    def features(self) -> Path:
        return self.root / "features"

    @property
    def converted(self) -> Path:
        """Users' checkpoints and word vectors, in the forms that are quick and safe to load."""
        return self.root / "converted"

    @property
    def predictions(self) -> Path:
        return self.root / "predictions"

    @property
    def hashes(self) -> Path:
        return self.root / "hashes.parquet"

    @property
    def artifacts(self) -> Path:
        return self.root / "artifacts"

    @property
    def runs(self) -> Path:
        return self.root / "runs"

    def command(self, *arguments: str) -> str:
        """A `vqa-ray` command on this workspace, to be pasted into a shell."""
        return shlex.join([program("vqa-ray"), *arguments, "--workspace", str(self.root)])


def program(name: str) -> str:
    """How a shell reaches a program of this environment, which `make` does not activate."""
    own = Path(sys.executable).with_name(name)
    return name if shutil.which(name) == str(own) or not own.exists() else str(own)


@contextmanager
def whole_file(path: Path, like: Path | None = None) -> Iterator[BinaryIO]:
    """A file that appears at `path` whole or not at all, whatever kills the writer, as private as `like`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            if like and like.exists():
                with suppress(PermissionError):  # A mounted bucket has no modes.
                    shutil.copymode(like, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def whole_folder(path: Path) -> Iterator[Path]:
    """An empty folder to fill, which then takes the place of `path`. That is never there in part."""
    partial, old = (path.with_name(f".{uuid4().hex}.partial") for _ in range(2))
    partial.mkdir(parents=True)
    try:
        yield partial
        if path.exists():
            path.rename(old)
        partial.rename(path)
    finally:
        for folder in partial, old:
            shutil.rmtree(folder, ignore_errors=True)


def read_json(path: Path) -> Any:
    """None if there is no such file."""
    return json.loads(path.read_bytes()) if path.exists() else None


def write_json(path: Path, value: object) -> None:
    with whole_file(path) as file:
        file.write(json.dumps(value).encode())
