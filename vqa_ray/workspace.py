"""The folder or prefix that holds features, unfinished runs and, by default, MLflow's records."""

import os
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from vqa_ray.errors import UserError
from vqa_ray.storage import Place, S3Path, lasting, place


@dataclass(frozen=True)
class Workspace:
    root: Place

    @classmethod
    def at(cls, location: str | os.PathLike[str] | None) -> Self:
        location = os.environ.get("VQA_RAY_WORKSPACE") or "workspace" if location is None else location
        if isinstance(root := place(location).expanduser().resolve(), Path) and root.is_file():
            raise UserError(f"the workspace {root} is a file; give a folder")
        if isinstance(root, S3Path) and {"#", "?"} & set(root.key):
            raise UserError(f"MLflow cannot keep files under {root}; choose a prefix without # or ?")
        return cls(lasting(root, "the workspace"))

    @property
    def in_bucket(self) -> bool:
        return isinstance(self.root, S3Path)

    @property
    def features(self) -> Place:
        return self.root / "features"

    @property
    def converted(self) -> Path:
        """Users' checkpoints and word vectors, in the forms that are quick and safe to load."""
        from vqa_ray.storage.copies import node_cache

        return (self.root if isinstance(self.root, Path) else node_cache()) / "converted"

    @property
    def encoders(self) -> Place:
        return self.root / "encoders"

    @property
    def revisions(self) -> Place:
        return self.root / "revisions"

    @property
    def predictions(self) -> Place:
        return self.root / "predictions"

    @property
    def hashes(self) -> Place:
        return self.root / "hashes"

    @property
    def undecodable(self) -> Place:
        return self.root / "undecodable"

    @property
    def artifacts(self) -> Place:
        return self.root / "artifacts"

    @property
    def runs(self) -> Place:
        return self.root / "runs"

    def command(self, *arguments: str) -> str:
        """A `vqa-ray` command on this workspace, to be pasted into a shell."""
        return shlex.join([program("vqa-ray"), *arguments, "--workspace", str(self.root)])


def program(name: str) -> str:
    """How a shell reaches a program of this environment, which `make` does not activate."""
    own = Path(sys.executable).with_name(name)
    return name if shutil.which(name) == str(own) or not own.exists() else str(own)
