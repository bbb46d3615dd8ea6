"""Matches the media that annotations name to files."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any
from unicodedata import normalize

import pyarrow as pa

from vqa_ray.config import Data
from vqa_ray.errors import UserError, some
from vqa_ray.media.files import is_media, visible_files
from vqa_ray.storage import Place
from vqa_ray.storage.files import relative

# COCO and Abstract Scenes name a file after its id, which holds over all of either's subsets.
NUMBERED = re.compile(r"(?:(?:COCO|(abstract)_v002)_[a-z]+\d{4}_)?(\d{12})")

Index = dict[str, list[Place]]


def spelt(name: str) -> str:
    """One spelling of a path, whether Windows wrote its separators or macOS its accents."""
    return re.sub(r"^(\./)+", "", re.sub(r"[\\/]+", "/", normalize("NFC", name)))


class Listing:
    """The files under a folder, by each name that could mean them."""

    def __init__(self, folder: Place) -> None:
        if not folder.is_dir():
            raise UserError(f"data.media: {folder} is not a folder")
        self.folder = folder
        self.files = {path: spelt(relative(path, folder)) for path in visible_files(folder)}
        self.paths = self._index(_whole)

    def find(self, name: str) -> list[Place]:
        """Those with that path, or else with a path that ends so, or else either in another case."""
        exact = self.paths.get(name) or self.paths.get(name.removeprefix(f"{self.folder.name}/"))
        return _likeliest(exact or self._endings.get(name) or self._caseless.get(name.casefold(), []), name)

    def find_within(self, name: str) -> list[Place]:
        """For a path that begins outside the folder, as on the machine where the table was made."""
        parts, may_be_inside = name.split("/"), False
        for start in range(1, len(parts)):
            # Below one of our subfolders, it could name a file that is missing there.
            follows_ours = parts[start - 1] in self._subfolders and parts[start - 1] != self.folder.name
            may_be_inside |= follows_ours
            if follows_ours or (may_be_inside and start == len(parts) - 1):
                continue
            if found := self.paths.get(rest := "/".join(parts[start:])) or self._caseless_paths.get(rest.casefold()):
                return _likeliest(found, name)
        return []

    def is_named_in(self, name: str) -> bool:
        return self.folder.name in name.split("/")[:-1]

    def could_be_missing(self, name: str, path: Place) -> bool:
        """Whether `name`, which matches `path` from another folder, would itself be a likely path here."""
        parts, depth = name.split("/"), self.files[path].count("/") + 1
        if len(parts) > depth:
            return not (re.match("/|.:", name) or self.is_named_in(name))
        return len(parts) < depth and name.rpartition("/")[0] in self._parents

    @cached_property
    def _endings(self) -> Index:
        return self._index(_endings)

    @cached_property
    def _caseless(self) -> Index:
        return self._index(lambda inner: _endings(inner.casefold())) | self._caseless_paths

    @cached_property
    def _caseless_paths(self) -> Index:
        return self._index(lambda inner: _whole(inner.casefold()))

    @cached_property
    def _parents(self) -> set[str]:
        return {inner.rpartition("/")[0] for inner in self.files.values() if is_media(inner)}

    @cached_property
    def _subfolders(self) -> set[str]:
        return {part for inner in self.files.values() for part in inner.split("/")[:-1]}

    def _index(self, names: Callable[[str], Iterator[str]]) -> Index:
        index = defaultdict(list)
        for path, inner in self.files.items():
            for name in set(names(inner)):
                index[name].append(path)
        return index


def _likeliest(found: list[Place], name: str) -> list[Place]:
    """`clip.mp4` is not `clip.mp4.jpg`, and a link to a folder gives a file a second path."""
    if len(found) < 2:
        return found
    real: dict[Place, Place] = {}
    for path in [path for path in found if spelt(path.name) == name.rpartition("/")[2]] or found:
        real.setdefault(path.parent.resolve() / path.name if isinstance(path, Path) else path, path)
    return list(real.values())


def _whole(inner: str) -> Iterator[str]:
    yield inner
    if is_media(inner):
        yield inner.rpartition(".")[0]


def _endings(inner: str) -> Iterator[str]:
    parts = inner.split("/")
    for start in range(len(parts)):
        yield from _whole("/".join(parts[start:]))
    if is_media(inner) and (numbered := NUMBERED.fullmatch(parts[-1].rpartition(".")[0])):
        yield f"{numbered[1] or ''} {int(numbered[2])}".strip()


def locate_media(examples: pa.Table, data: Data) -> dict[str, Place]:
    """The path of each `media` name that has a file."""
    named: dict[str, tuple[Any, ...]] = {}
    for media, *rest in zip(
        *(examples[name].to_pylist() for name in ("media", "split", "alias", "origin")), strict=True
    ):
        named.setdefault(media, tuple(rest))
    splits = {split for split, _, _ in named.values()}
    folders = data.media if isinstance(data.media, dict) else dict.fromkeys(splits, data.media)
    if lacking := splits - folders.keys():
        raise UserError(f"data.media: no folder for {some(sorted(s or 'examples with no split' for s in lacking))}")
    listings = {folder: Listing(folder) for folder in set(folders.values())}

    direct = {media: listings[folders[split]].find(spelt(media)) for media, (split, _, _) in named.items()}
    taken, claims, paths = {path for found in direct.values() for path in found}, dict[Place, str](), {}
    exact = {path: media for media, own in named.items() for path in listings[folders[own[0]]].paths.get(media, ())}
    # Where names hold the folder's own, as cats/1.jpg does, dogs/1.jpg is in another folder.
    anchored = {own for own in listings.values() if any(own.is_named_in(spelt(media)) for media in named)}
    for media, matches in direct.items():
        split, alias, origin = named[media]
        listing, origin = listings[folders[split]], origin or "data.media"
        elsewhere = listing in anchored and not listing.is_named_in(spelt(media))
        if not (matches or elsewhere) and (matches := listing.find_within(name := spelt(media))):
            other = claims.setdefault(matches[0], name)
            if not (other.endswith(f"/{name}") or f"/{name}".endswith(f"/{other}")):
                raise UserError(f"{origin}: {media} and {other} could both be {matches[0]}")
        if not matches and alias:  # Files numbered from 0 and ids from 1 must not give an image its neighbour's.
            matches = [path for path in listing.find(alias) if path not in taken]
        if len(matches) > 1:
            raise UserError(f"{origin}: {media} could be {some(map(str, matches))}; name it in full, or keep one")
        if matches:
            paths[media] = path = matches[0]
            if exact.get(path, media) != media and not alias and listing.could_be_missing(spelt(media), path):
                raise UserError(f"{origin}: {media} could be missing, or be {exact[path]}, which another row names")
            if re.search("[\udc80-\udcff]", str(path)):
                raise UserError(f"{origin}: the path {str(path)!a} is not UTF-8; rename it")
    if not paths:
        raise UserError(f"data.media: none of {some(direct, 3)} is in {some(map(str, listings))}")
    return paths
