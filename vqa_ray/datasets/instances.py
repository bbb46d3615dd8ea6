"""The categories that COCO's instances files give each image."""

from pathlib import Path

from vqa_ray.datasets.coco import Image
from vqa_ray.datasets.examples import MAX_TEXT_CHARACTERS
from vqa_ray.datasets.files import File, Id, Layout, Text, annotation_files, tidy, without_copies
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
            if (category := tidy(instance.category_id)) not in names:
                raise UserError(f"{file.name}: an annotation has the category {category}, which it does not list")
            # A subset is often made by shortening `images` alone.
            images.get(tidy(instance.image_id), set()).add(names[category])
    return {name: sorted(found) for name, found in labels.items()}


def _files(captions: Path) -> list[File]:
    """Those named as the captions' files are, or else all."""
    files = annotation_files(captions, ".json")
    partners = {file.name.name.replace("captions", "instances") for file in files if "captions" in file.name.name}
    if files == [File(captions)]:
        files = [File(path) for ending in (".json", ".json.gz") for path in sorted(captions.parent.glob(f"*{ending}"))]
    named = [file for file in files if file.name.name.startswith("instances")]
    return without_copies([file for file in named if file.name.name in partners] or named)
