"""Copies between a node's disk and a bucket, for the libraries that only read real folders."""

import hashlib
import os
import shutil
from collections import deque
from pathlib import Path

from filelock import FileLock

from vqa_ray.errors import UserError
from vqa_ray.storage import Place, S3Path
from vqa_ray.storage.files import ahead, files_under, relative, stamp, whole_file, whole_folder

THREADS = 8


def node_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "vqa-ray").absolute()


def copy_file(source: Place, target: Place) -> None:
    with source.open("rb") as read, whole_file(target, like=source) as written:
        shutil.copyfileobj(read, written)


def copy_folder[P: Place](source: Place, target: P, files: list[Place] | None = None) -> P:
    """All of it, or only these `files`."""
    names = {file: relative(file, source) for file in files or files_under(source)}
    if not names:
        raise UserError(f"{source} holds no files")
    if stray := [file for file, name in names.items() if name.startswith("/") or ".." in name.split("/")]:
        raise UserError(f"the key {stray[0]} leads out of its folder")
    deque(ahead(lambda file: copy_file(file, target / names[file]), names, THREADS), 0)
    return target


def local_copy(path: S3Path) -> Path:
    """The object, or the folder of those below it, in this node's cache. It is fetched again if any has changed."""
    files = files_under(path) or [path]
    digest = hashlib.sha256(repr([path, [(file, stamp(file)) for file in files]]).encode()).hexdigest()[:24]
    folder = node_cache() / "copies" / digest
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            with whole_folder(folder) as partial:
                copy_folder(path.parent if files == [path] else path, partial, files)
    return folder / path.name if files == [path] else folder
