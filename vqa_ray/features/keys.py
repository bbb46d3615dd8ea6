"""Content hashes, the keys of the feature store."""

import hashlib
import os
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from vqa_ray.errors import MediaError
from vqa_ray.media.files import open_media
from vqa_ray.progress import stage
from vqa_ray.workspace import whole_file

MIRRORED = "-mirrored"
"""Ends the key of a file that is flipped left to right."""


def content_key(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def file_key(path: Path) -> str:
    """A run asks several times for that of its word vectors, which can be gigabytes."""
    return _file_key(path, _stamp(path.stat()))


@lru_cache(maxsize=8)
def _file_key(path: Path, stamp: str) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _stamp(status: os.stat_result) -> str:
    """The change time gives away a new file that was copied in with the old size and date."""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def file_keys(paths: Collection[str], index: Path) -> tuple[dict[str, str], dict[str, str]]:
    """The key of each readable file, and why each other is not. `index` spares reading unchanged files."""
    known = {os.fsdecode(row["path"]): row for row in pq.read_table(index).to_pylist()} if index.exists() else {}
    stamps, failures = {}, {}
    for path in paths:
        try:
            status = Path(path).stat()
        except OSError as error:
            failures[path] = f"cannot be read: {error.strerror}"
            continue
        stamps[path] = _stamp(status)

    def refresh(path: str) -> None:
        try:
            with open_media(Path(path)) as file:
                key = hashlib.file_digest(file, "sha256").hexdigest()
            known[path] = {"path": os.fsencode(path), "stamp": stamps[path], "key": key}
        except MediaError as error:
            failures[path] = str(error)

    if stale := [path for path, stamp in stamps.items() if known.get(path, {}).get("stamp") != stamp]:
        pool = ThreadPoolExecutor()
        try:
            with stage("hash media", len(stale)) as bar:
                for done, _ in enumerate(pool.map(refresh, stale), 1):
                    bar.show(done)
        finally:  # What was hashed before an interruption is kept.
            pool.shutdown(cancel_futures=True)
            if known:
                with whole_file(index) as file:
                    pq.write_table(pa.Table.from_pylist(list(known.values())), file)
    return {path: known[path]["key"] for path in paths if path not in failures}, failures
