"""COCO's captions: a list of `images` and a list of `annotations`."""

from collections.abc import Iterator
from pathlib import Path

from typing_extensions import TypedDict

from vqa_ray.datasets.examples import Caption, Example, named_split
from vqa_ray.datasets.files import Layout, annotation_texts, each_once, parse
from vqa_ray.errors import UserError, some

# The published zip holds these beside the captions, at ten times their size.
OTHER_TASKS = ("instances_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")


class Image(TypedDict):
    id: str
    file_name: str


class Annotation(TypedDict):
    image_id: str
    caption: Caption


class Annotations(Layout):
    images: list[Image]
    annotations: list[Annotation]


def read(path: Path) -> Iterator[Example]:
    files = {name: list(_examples(name, text)) for name, text in annotation_texts(path, ".json", OTHER_TASKS)}
    # A lone `captions_val2017.json` is a data set to divide, since nothing could be trained otherwise.
    if "train" in map(named_split, files):
        files = {name: [row._replace(split=named_split(name)) for row in rows] for name, rows in files.items()}
    return each_once(files.items())


def _examples(name: Path, text: str) -> Iterator[Example]:
    parsed = parse(Annotations, "COCO's caption", name, text)
    names: dict[str, str] = {}
    for image in parsed.images:
        if names.setdefault(image["id"], image["file_name"]) != image["file_name"]:
            raise UserError(f"{name}: two images have the id {image['id']}")
    if unknown := {annotation["image_id"] for annotation in parsed.annotations} - names.keys():
        raise UserError(f"{name}: annotations name images that it does not list: {some(sorted(unknown))}")

    captions: dict[str, list[str]] = {number: [] for number in names}
    for annotation in parsed.annotations:
        if annotation["caption"]:
            captions[annotation["image_id"]].append(annotation["caption"])
    if not any(captions.values()):
        raise UserError(f"{name} has no captions")
    for number, references in captions.items():
        yield Example(names[number], None, references, alias=number)
