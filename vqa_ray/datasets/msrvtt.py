"""MSR-VTT's JSON: a list of `videos`, each with its split, and a list of `sentences`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, NotRequired

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from typing_extensions import TypedDict

from vqa_ray.config import Split
from vqa_ray.datasets.examples import MAX_TEXT_CHARACTERS, SPLIT_NAMES, Example
from vqa_ray.datasets.files import annotation_texts
from vqa_ray.errors import UserError, nearest, some


# Dictionaries, because a model object for each of millions of sentences takes gigabytes.
class Video(TypedDict):
    video_id: str
    split: NotRequired[str | None]


class Sentence(TypedDict):
    video_id: str
    caption: Annotated[str, Field(max_length=MAX_TEXT_CHARACTERS)]


class Annotations(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)

    videos: list[Video]
    sentences: list[Sentence]


def read(path: Path) -> Iterator[Example]:
    seen: dict[str, Path] = {}
    for name, text in annotation_texts(path, ".json"):
        for example in _examples(name, text):
            # A zip beside its unpacked copy would otherwise count every caption twice.
            if seen.setdefault(example.media, name) != name:
                raise UserError(f"{example.media} is in both {seen[example.media]} and {name}; keep one")
            yield example


def _examples(name: Path, text: str) -> Iterator[Example]:
    try:
        annotations = Annotations.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise UserError(f"{name} is not in MSR-VTT's layout: {where}{where and ': '}{first['msg']}") from error

    splits: dict[str, Split | None] = {}
    for video in annotations.videos:
        media, label = video["video_id"], (video.get("split") or "").lower()
        if label and label not in SPLIT_NAMES:
            raise UserError(f"{name}: {media} has the split {label}; {nearest(label, SPLIT_NAMES)}")
        if splits.setdefault(media, SPLIT_NAMES.get(label)) != SPLIT_NAMES.get(label):
            raise UserError(f"{name}: more than one split holds {media}")
    if unknown := {sentence["video_id"] for sentence in annotations.sentences} - splits.keys():
        raise UserError(f"{name}: sentences name videos that it does not list: {some(sorted(unknown))}")

    captions: dict[str, list[str]] = {video: [] for video in splits}
    for sentence in annotations.sentences:
        if sentence["caption"]:
            captions[sentence["video_id"]].append(sentence["caption"])
    if not any(captions.values()):
        raise UserError(f"{name} has no sentences")
    for media, references in captions.items():
        yield Example(media, splits[media], references)
