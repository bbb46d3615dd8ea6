"""COCO's captions: a list of `images` and a list of `annotations`."""

from collections.abc import Iterator
from pathlib import Path

from typing_extensions import TypedDict

from vqa_ray.config import Split
from vqa_ray.datasets.examples import Caption, Example, named_split
from vqa_ray.datasets.files import Layout, annotation_texts, each_once, gather_captions, parse
from vqa_ray.errors import UserError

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
    texts = dict(annotation_texts(path, ".json", OTHER_TASKS))
    # A lone `captions_val2017.json` is a data set to divide, since nothing could be trained otherwise.
    divided = "train" in map(named_split, texts)
    return each_once(
        (name, _examples(name, text, named_split(name) if divided else None)) for name, text in texts.items()
    )


def _examples(name: Path, text: str, split: Split | None) -> Iterator[Example]:
    parsed = parse(Annotations, "COCO's caption", name, text)
    names: dict[str, str] = {}
    for image in parsed.images:
        if names.setdefault(image["id"], image["file_name"]) != image["file_name"]:
            raise UserError(f"{name}: two images have the id {image['id']}")
    pairs = ((annotation["image_id"], annotation["caption"]) for annotation in parsed.annotations)
    captions = gather_captions(names, pairs, f"{name}: annotations name images", f"{name} has no captions")
    for number, references in captions.items():
        yield Example(names[number], split, references, alias=number)
