"""The categories that COCO's instances files give each image."""

from pathlib import Path

from vqa_ray.datasets.coco import Image
from vqa_ray.datasets.examples import MAX_TEXT_CHARACTERS
from vqa_ray.datasets.files import File, Id, Layout, Text, annotation_files, tidy
from vqa_ray.errors import UserError


class Instance(Layout):
    image_id: Id
    category_id: Id


class Category(Layout):
    id: Id
    name: Text


class Instances(Layout):
    images: list[Image]
    annotations: list[Instance]
    categories: list[Category]


def read(captions: Path) -> dict[str, list[str]]:
    """By file name, for each image that is listed in an instances file that lies with the `captions`."""
    labels: dict[str, set[str]] = {}
    for file in _files(captions):
        parsed = file.parse(Instances, "COCO's instances")
        images = {tidy(image.id): labels.setdefault(image.file_name.strip(), set()) for image in parsed.images}
        names = {tidy(category.id): tidy(category.name) for category in parsed.categories}
        if not all(0 < len(name) <= MAX_TEXT_CHARACTERS for name in names.values()):
            raise UserError(f"{file.name}: a category's name is blank, or past {MAX_TEXT_CHARACTERS} characters")
        for instance in parsed.annotations:
            try:
                images[tidy(instance.image_id)].add(names[tidy(instance.category_id)])
            except KeyError as error:
                raise UserError(f"{file.name}: an annotation names the unlisted image or category {error}") from error
    return {name: sorted(found) for name, found in labels.items()}


def _files(captions: Path) -> list[File]:
    if captions.is_dir() or captions.suffix.lower() == ".zip":
        return [file for file in annotation_files(captions, ".json") if file.name.name.startswith("instances")]
    beside = sorted(path for ending in (".json", ".json.gz") for path in captions.parent.glob(f"instances*{ending}"))
    partner = [path for path in beside if path.name == captions.name.replace("captions", "instances")]
    return [File(path) for path in partner or beside]
