"""MSR-VTT's JSON: a list of `videos`, each with its split, and a list of `sentences`."""

import re
from collections.abc import Iterator

from msgspec import field

from vqa_ray.config import SPLIT_NAMES, Split
from vqa_ray.datasets.examples import Example
from vqa_ray.datasets.files import File, Id, Layout, Text, annotation_files, each_once, gather_captions
from vqa_ray.errors import UserError, nearest
from vqa_ray.storage import Place

MSVD_NAMES = "youtube_mapping.txt"


class Video(Layout):
    video_id: Id
    split: str | None = None


class Sentence(Layout):
    video_id: Id
    caption: Text


class Annotations(Layout):
    videos: list[Video]
    sentences: list[Sentence] = field(default_factory=list)


def read(path: Place) -> Iterator[Example]:
    aliases = _msvd_names((path if path.is_dir() else path.parent) / MSVD_NAMES)
    return each_once((file.name, _examples(file, aliases)) for file in annotation_files(path, ".json"))


def _msvd_names(path: Place) -> dict[str, str]:
    """The file of each of MSVD's videos, which its list counts from 1 and its JSON from 0."""
    names = {}
    for number, line in enumerate(File(path).text().splitlines() if path.is_file() else [], 1):
        if parts := re.fullmatch(r"(\S+)\s+vid(\d{1,9})", line.strip()):
            names[f"video{int(parts[2]) - 1}"] = parts[1]
        elif line.strip():
            raise UserError(f"{path}, line {number}: expected a file's name and a number like vid12")
    return names


def _examples(file: File, aliases: dict[str, str]) -> Iterator[Example]:
    annotations, name = file.parse(Annotations, "MSR-VTT's"), file.name
    splits: dict[str, Split | None] = {}
    for video in annotations.videos:
        media, label = str(video.video_id).strip(), (video.split or "").strip().lower()
        if label and label not in SPLIT_NAMES:
            raise UserError(f"{name}: {media} has the split {label}; {nearest(label, SPLIT_NAMES)}")
        if splits.setdefault(media, SPLIT_NAMES.get(label)) != SPLIT_NAMES.get(label):
            raise UserError(f"{name}: more than one split holds {media}")
    pairs = ((sentence.video_id, sentence.caption) for sentence in annotations.sentences)
    captions = gather_captions(splits, pairs, f"{name}: sentences name videos", f"{name} has no sentences")
    for media, references in captions.items():
        yield Example(media, splits[media], references, alias=aliases.get(media))
