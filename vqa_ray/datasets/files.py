"""The annotation files behind a path: a file, a zip as published, or a folder of either."""

import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar
from zipfile import BadZipFile, ZipFile

from pydantic import BaseModel, ConfigDict, ValidationError

from vqa_ray.datasets.examples import Example
from vqa_ray.errors import UserError, some


class Layout(BaseModel):
    """A JSON file. Its entries are typed dictionaries: a model for each of millions would take gigabytes."""

    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)


L = TypeVar("L", bound=Layout)


def annotation_texts(path: Path, suffix: str, ignored: tuple[str, ...] = ()) -> Iterator[tuple[Path, str]]:
    """The name and text of each file. Of a folder or zip, those that end in `suffix` and start in none `ignored`."""

    def counts(name: Path, *suffixes: str) -> bool:
        return name.suffix.lower() in suffixes and not name.name.startswith((".", *ignored))

    if path.is_dir():
        for child in sorted(path.iterdir()):
            if child.is_file() and counts(child, suffix, ".zip"):
                yield from annotation_texts(child, suffix, ignored)
    elif path.suffix.lower() == ".zip":
        try:
            with ZipFile(path) as archive:
                for member in sorted(archive.namelist()):
                    if counts(Path(member), suffix):
                        yield path / member, text_of(path / member, archive.read(member))
        except (BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise UserError(f"{path} cannot be unpacked: {error}") from error
    else:
        yield path, text_of(path, path.read_bytes())


def text_of(name: Path, content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{name} is not UTF-8 text (at byte {error.start}); save it as UTF-8") from error


def parse(layout: type[L], called: str, name: Path, text: str) -> L:
    try:
        return layout.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise UserError(f"{name} is not in {called} layout: {where}{where and ': '}{first['msg']}") from error


def gather_captions(
    media: Iterable[str], captions: Iterable[tuple[str, str]], unlisted: str, empty: str
) -> dict[str, list[str]]:
    """The `captions` of each of `media`, less blank ones. `unlisted` and `empty` word the two errors."""
    gathered: dict[str, list[str]] = {medium: [] for medium in media}
    unknown = set()
    for medium, caption in captions:
        if medium not in gathered:
            unknown.add(medium)
        elif caption:
            gathered[medium].append(caption)
    if unknown:
        raise UserError(f"{unlisted} that it does not list: {some(sorted(unknown))}")
    if not any(gathered.values()):
        raise UserError(empty)
    return gathered


def each_once(files: Iterable[tuple[Path, Iterable[Example]]]) -> Iterator[Example]:
    """The examples of `files`, which describe each medium in one place."""
    seen: dict[str, tuple[Path, Example]] = {}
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
