"""Counting questions, whose answers come from a detector."""

import re
from random import Random

import numpy as np
import pyarrow as pa

from vqa_ray.datasets.choices import with_derived_choices
from vqa_ray.encoders.objects import class_names
from vqa_ray.features.store import FeatureStore

PLURALS = {"person": "people", "knife": "knives", "mouse": "mice", "sheep": "sheep", "broccoli": "broccoli"}
PLURALS |= {word: f"pairs of {word}" for word in ("skis", "scissors")}


def counting_questions(examples: pa.Table, objects: FeatureStore, per_image: int) -> pa.Table:
    """Up to `per_image` questions for each image of `examples`, about what the detector is sure of."""
    names = class_names(objects.stream.weights)
    _, firsts = np.unique(examples["media_key"].to_numpy(), return_index=True)
    images = {image["media_key"]: image for image in examples.take(firsts).to_pylist()}
    counts = {key: vector[0, -len(names) :].copy() for key, vector in objects.read(images)}
    rows = []
    for key, image in images.items():
        found = [label for label in np.flatnonzero(counts[key]) if names[label] not in ("", "N/A")]
        for label in Random(key).sample(found, min(per_image, len(found))):
            asked = {"question": f"How many {plural(names[label])} are there?", "kinds": ["generated"]}
            rows.append(image | asked | {"references": [f"{counts[key][label]:.0f}"], "id": None, "choices": None})
    return with_derived_choices(pa.Table.from_pylist(rows, examples.schema), 0)[0]


def plural(name: str) -> str:
    return PLURALS.get(name) or re.sub(r"(?<=[^aeiou])ys$", "ies", re.sub(r"(s|x|ch|sh)$", r"\1e", name) + "s")
