"""Writing, listing and removing files, alike on a disk and in a bucket."""

import json
import os
import shutil
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, BinaryIO, cast
from uuid import uuid4

from vqa_ray.storage import Place, S3Path

PARTIAL = ".partial"


@contextmanager
def whole_file(path: Place, like: Place | None = None) -> Iterator[BinaryIO]:
    """A file that appears at `path` whole or not at all, whatever kills the writer, as private as `like`."""
    if isinstance(path, S3Path):
        with NamedTemporaryFile(prefix="vqa-ray-") as spool:
            yield cast(BinaryIO, spool.file)
            spool.flush()
            path.upload(Path(spool.name))
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid4().hex}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            if isinstance(like, Path) and like.exists():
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
    """An empty folder to fill, which then appears at `path`."""
    (partial := path.with_name(f".{uuid4().hex}{PARTIAL}")).mkdir(parents=True)
    try:
        yield partial
        partial.rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def write_bytes(path: Place, content: bytes) -> None:
    with whole_file(path) as file:
        file.write(content)


def read_json(path: Place) -> Any:
    """None if there is no such file."""
    with suppress(FileNotFoundError):
        return json.loads(path.read_bytes())
    return None


def write_json(path: Place, value: object) -> None:
    write_bytes(path, json.dumps(value).encode())


def files_under(folder: Place, pattern: str = "*") -> list[Place]:
    """Those whose names match, in order."""
    found = folder.objects() if isinstance(folder, S3Path) else sorted(filter(Path.is_file, folder.glob("**/*")))
    return [path for path in found if fnmatchcase(path.name, pattern)]


def children(folder: Place, ending: str | tuple[str, ...] = "") -> list[Place]:
    """The files and folders in it that are not hidden, in order. None if it cannot be listed."""
    with suppress(OSError):
        return sorted(
            (path for path in folder.iterdir() if path.name.endswith(ending) and path.name[:1] != "."), key=str
        )
    return []


def relative(path: Place, folder: Place) -> str:
    return str(path).removeprefix(str(folder)).removeprefix("/")


def stamp(path: Place) -> str:
    """Changes with the file. The change time gives away one that was copied in with the old size and date."""
    if isinstance(path, S3Path):
        return path.stat().etag
    status = path.stat()
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def remove_files(paths: Iterable[Place]) -> None:
    deque(ahead(lambda path: path.unlink(missing_ok=True), paths, 16), 0)


def remove_folder(folder: Place) -> None:
    if isinstance(folder, S3Path):
        remove_files(folder.objects())
    else:
        with suppress(FileNotFoundError):
            shutil.rmtree(folder)


def ahead[T, U](function: Callable[[T], U], items: Iterable[T], threads: int, spare: int = 0) -> Iterator[U]:
    """`map`, on `threads` that get no further ahead than their number, plus any `spare`. A bucket is only fast so."""
    if threads == 1:
        yield from map(function, items)
        return
    running = deque[Future[U]]()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > threads + spare:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
