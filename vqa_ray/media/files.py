"""Finding and reading media files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path

from vqa_ray.errors import MediaError, UserError

MAX_FILE_BYTES = 4 * 2**30

SUFFIXES = {
    *(".jpg", ".jpeg", ".png", ".webp", ".avif", ".gif", ".bmp", ".tif", ".tiff"),
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts"),
    *(".mpg", ".mpeg", ".flv", ".wmv", ".ogv", ".mxf", ".y4m"),
}


def media_files(folder: Path) -> list[Path]:
    """The images and videos in `folder` and below, in order of name. Hidden files are left out."""
    found, seen = [], set()
    for parent, folders, names in os.walk(folder, onerror=_refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:  # A link can lead back up the tree.
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths = (Path(parent, name) for name in names if not name.startswith("."))
        found += [path for path in paths if path.suffix.lower() in SUFFIXES]
    return sorted(found)


def _refuse(error: OSError) -> None:
    """A folder that cannot be listed would otherwise lose its files in silence."""
    if Path(error.filename).name != "lost+found":  # The root of a disk has one, which only the system can read.
        raise UserError(f"the folder {error.filename} cannot be listed: {error.strerror}")


@contextmanager
def open_media(path: Path) -> Iterator[BufferedReader]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise MediaError(f"the file is past the limit of {MAX_FILE_BYTES // 2**30} GiB")
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise MediaError(f"cannot be read: {error.strerror}") from error


def read_media(path: Path) -> bytes:
    with open_media(path) as file:
        return file.read()
