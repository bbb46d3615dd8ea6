"""The annotation files behind a path: a file, a zip as published, or a folder of either."""

from collections.abc import Iterator
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from vqa_ray.errors import UserError


def annotation_texts(path: Path, suffix: str) -> Iterator[tuple[Path, str]]:
    """The name and text of each file. In a folder or zip, only those ending in `suffix` count."""
    if path.is_dir():
        for child in sorted(path.iterdir()):
            if child.is_file() and _counts(child, suffix, ".zip"):
                yield from annotation_texts(child, suffix)
    elif path.suffix.lower() == ".zip":
        try:
            with ZipFile(path) as archive:
                for member in sorted(archive.namelist()):
                    if _counts(Path(member), suffix):
                        yield _text(path / member, archive.read(member))
        except BadZipFile as error:
            raise UserError(f"{path}: {error}") from error
    else:
        yield _text(path, path.read_bytes())


def _counts(path: Path, *suffixes: str) -> bool:
    return path.suffix.lower() in suffixes and not path.name.startswith(".")


def _text(name: Path, content: bytes) -> tuple[Path, str]:
    try:
        return name, content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{name} is not UTF-8 text (at byte {error.start}); save it as UTF-8") from error
