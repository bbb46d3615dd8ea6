"""Finding and reading media files."""

import errno
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import BinaryIO

from vqa_ray.errors import MediaError, StorageError, UserError
from vqa_ray.storage import Place, S3Path
from vqa_ray.storage.files import ahead, relative

MAX_FILE_BYTES = 4 * 2**30
SMALL_BYTES, DOWNLOADS = 32 * 2**20, 4
OWN_FAULTS = {errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.EACCES, errno.EPERM, errno.EEXIST}
"""Any other error, such as a mount's that has gone stale, says nothing about the file."""

SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".gif", ".bmp", ".tif", ".tiff"),
    *(".avif", ".heic", ".heif", ".hif"),
    *(".mp4", ".m4v", ".mov", ".3gp", ".3g2", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2t", ".m2ts"),
    *(".mpg", ".mpeg", ".vob", ".flv", ".f4v", ".wmv", ".asf", ".ogv", ".mxf", ".y4m"),
}


def media_files(folder: Place) -> list[Place]:
    """The images and videos in `folder` and below, by their extensions."""
    return [path for path in visible_files(folder) if is_media(path.name)]


def visible_files(folder: Place) -> list[Place]:
    """All in `folder` and below that are not hidden, in order of name."""
    if isinstance(folder, S3Path):
        return [path for path in folder.objects() if "/." not in f"/{relative(path, folder)}"]
    found, above = list[Path](), dict[Path, set[Path]]()
    for parent, folders, names in os.walk(folder, onerror=_refuse, followlinks=True):
        here = Path(parent)
        if (real := here.resolve()) in (ancestors := above.get(here.parent, set())):  # A link leads back up the tree.
            folders.clear()
            continue
        above[here] = ancestors | {real}
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found += map(here.joinpath, (name for name in names if not name.startswith(".")))
    return [*sorted(found, key=attrgetter("parts"))]


def is_media(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SUFFIXES


def _refuse(error: OSError) -> None:
    """A folder that cannot be listed would otherwise lose its files in silence."""
    if Path(error.filename).name != "lost+found":  # The root of a disk has one, which only the system can read.
        raise UserError(f"the folder {error.filename} cannot be listed: {error.strerror}")


@contextmanager
def reading(path: Place) -> Iterator[None]:
    """Tells the file's own faults, which are a `MediaError`, from the storage's."""
    try:
        yield
    except OSError as error:
        if error.errno in OWN_FAULTS:
            raise MediaError(f"cannot be read: {error.strerror}") from error
        raise StorageError(f"{path} cannot be read: {error.strerror}; the same command resumes") from error


@contextmanager
def open_media(path: Place) -> Iterator[BinaryIO]:
    with reading(path):
        if isinstance(path, S3Path):
            path = replace(path, listed=path.stat())
        elif not stat.S_ISREG(path.stat().st_mode):  # A pipe would never end.
            raise MediaError("cannot be read: it is not a regular file")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise MediaError(f"the file is past the limit of {MAX_FILE_BYTES // 2**30} GiB")
        with path.open("rb") as file:
            yield file


def read_media(path: Place) -> bytes:
    with open_media(path) as file:
        return file.read()


def read_each(paths: Sequence[Place]) -> Iterator[bytes | MediaError]:
    """A bucket's small files are fetched ahead of their turn."""
    threads = DOWNLOADS if any(isinstance(path, S3Path) for path in paths) else 1
    for path, content in zip(paths, ahead(_small_object, paths, threads), strict=True):
        try:
            yield read_media(path) if content is None else content
        except MediaError as error:
            yield error


def _small_object(path: Place) -> bytes | None:
    with suppress(OSError):  # `open_media` words it.
        return path.read_up_to(SMALL_BYTES) if isinstance(path, S3Path) else None
    return None
