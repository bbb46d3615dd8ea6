"""The annotation files behind a path: a file, a zip as published, or a folder of either."""

import gzip
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple, cast
from zipfile import BadZipFile, ZipFile

import msgspec

from vqa_ray.datasets.examples import Example
from vqa_ray.errors import UserError, some
from vqa_ray.storage import Place
from vqa_ray.storage.files import children

Id = str | int
Text = str | int | float


class BadArchive(UserError):
    """A damaged archive."""


class Layout(msgspec.Struct, gc=False):
    """An object of a JSON file. The keys that it does not name are skipped, and cost no memory."""


class File(NamedTuple):
    """A file that may lie in a zip, and is read only if it is chosen."""

    path: Place
    member: str | None = None

    @property
    def name(self) -> Place:
        return self.path / self.member if self.member else self.path

    @property
    def words(self) -> frozenset[str]:
        return frozenset(re.findall(r"[^\W_]+", self.name.name.lower())) - {"json", "gz"}

    @property
    def size(self) -> int:
        if not self.member:
            return self.path.stat().st_size
        with _archive(self.path) as archive:
            return archive.getinfo(self.member).file_size

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        if self.member:
            with _archive(self.path) as archive, archive.open(self.member) as file:
                yield file
        else:
            with _unpacking(self.path), self.path.open("rb") as file:
                yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if self.path.suffix.lower() == ".gz" else file

    def text(self) -> str:
        with self.open() as file:
            return text_of(self.name, file.read())

    def parse[T](self, layout: type[T], called: str) -> T:
        try:
            return msgspec.json.decode(self.text(), type=layout)
        except (msgspec.DecodeError, RecursionError) as error:
            raise UserError(f"{self.name} is not in {called} layout: {error}") from error


def annotation_files(path: Place, suffix: str | tuple[str, ...], ignored: tuple[str, ...] = ()) -> list[File]:
    """`path` itself, or those files of a folder or zip that end in a `suffix` and start in none `ignored`."""
    plain = (suffix,) if isinstance(suffix, str) else suffix

    def counts(name: Place, *suffixes: str) -> bool:
        return name.name.lower().endswith(suffixes) and not name.name.startswith((".", *ignored))

    if path.is_dir():
        packed = ".zip", *(f"{own}.gz" for own in plain)
        inner = sorted((child for child in path.iterdir() if counts(child, *plain, *packed)), key=str)
        return [file for child in inner if child.is_file() for file in annotation_files(child, suffix, ignored)]
    if path.suffix.lower() == ".zip":
        with _archive(path) as archive:
            return [File(path, member) for member in sorted(archive.namelist()) if counts(Path(member), *plain)]
    return [File(path)]


def subfolders(path: Place, ending: str = "") -> list[Place]:
    return [child for child in children(path, ending) if child.is_dir()]


def files_in(folders: Iterable[Place], suffix: str) -> list[File]:
    """Those of folders that the user did not name, where a zip that is still downloading is no error."""
    files = []
    for folder in folders:
        for path in children(folder, (suffix, f"{suffix}.gz", ".zip")):
            with suppress(BadArchive, OSError):
                files += annotation_files(path, suffix) if path.is_file() else []
    return files


def without_copies(files: Iterable[File]) -> list[File]:
    """A zip that was unpacked where it lies gives each file twice."""
    return list(
        {(file.name.name, file.size): file for file in sorted(files, key=lambda file: not file.member)}.values()
    )


@contextmanager
def _archive(path: Place) -> Iterator[ZipFile]:
    with _unpacking(path), path.open("rb") as file, ZipFile(file) as archive:
        yield archive


@contextmanager
def _unpacking(path: Place) -> Iterator[None]:
    try:
        yield
    except (BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, RuntimeError) as error:
        raise BadArchive(f"{path} cannot be unpacked: {error}") from error


def text_of(name: Place, content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UserError(f"{name} is not UTF-8 text (at line {line}); save it as UTF-8") from error


def tidy(text: Text) -> str:
    return " ".join(str(text).split())


def ambiguous(files: Iterable[File], why: str) -> UserError:
    return UserError(f"{why}: {some((str(file.name) for file in files), 12)}; name one, or one for each split")


def gather_captions(
    media: Iterable[str], captions: Iterable[tuple[Id, Text]], unlisted: str, empty: str
) -> dict[str, list[str]]:
    """The `captions` of each of `media`, less blank ones. `unlisted` and `empty` word the two errors."""
    gathered: dict[str, list[str]] = {medium: [] for medium in media}
    unknown = set()
    for medium, caption in ((str(medium).strip(), str(caption).strip()) for medium, caption in captions):
        if medium not in gathered:
            unknown.add(medium)
        elif caption:
            gathered[medium].append(caption)
    if unknown:
        raise UserError(f"{unlisted} that it does not list: {some(sorted(unknown))}")
    if not any(gathered.values()):
        raise UserError(empty)
    return gathered


def each_once(files: Iterable[tuple[Place, Iterable[Example]]]) -> Iterator[Example]:
    """The examples of `files`, which describe each medium in one place."""
    seen: dict[str, tuple[Place, Example]] = {}
    for name, examples in files:
        for example in examples:
            first, earlier = seen.setdefault(example.media, (name, example))
            if earlier.split != example.split:
                raise UserError(f"more than one split holds {example.media}, in {first} and {name}")
            if first != name:  # A zip beside its unpacked copy would otherwise count every caption twice.
                raise UserError(f"{example.media} is in both {first} and {name}; keep one")
            if earlier is not example:
                raise UserError(f"{name} lists {example.media} twice")
            yield example
