"""A stream is one way of turning inputs into features: an encoder's settings, with its weights pinned."""

import hashlib
import json
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from vqa_ray import media
from vqa_ray.config import ImageFeatures, Job, Precision, TextFeatures
from vqa_ray.encoders import Encoder, load_encoder
from vqa_ray.encoders.weights import Weights, pin
from vqa_ray.errors import UserError

RECIPE_VERSION = 1
"""Raise this when the same settings come to give other features."""


@dataclass(frozen=True)
class Stream:
    settings: ImageFeatures | TextFeatures
    weights: Weights

    @property
    def recipe(self) -> dict[str, Any]:
        """All that shapes a token. The encoder's name and the hardware do not, and the period only picks some."""
        unused = {"grid"} if self.weights.family == "videomae" else set()
        settings = self.settings.model_dump(exclude={"encoder", "period", *unused})
        return settings | {"weights": self.weights.revision, "recipe_version": RECIPE_VERSION}

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps(self.recipe, sort_keys=True).encode()).hexdigest()[:24]

    @property
    def period(self) -> int:
        return self.settings.period if isinstance(self.settings, ImageFeatures) else 1

    @property
    def reads_files(self) -> bool:
        return isinstance(self.settings, ImageFeatures)

    def decode(self, content: bytes) -> bytes:
        """What the encoder reads, from a file's bytes or a UTF-8 text. Raises `MediaError`."""
        if isinstance(self.settings, ImageFeatures):
            return media.decode(content, self.settings).tobytes()
        return content

    def encoder(self, gpu: bool, precision: Precision) -> Encoder:
        return load_encoder(self.settings, self.weights, gpu, precision)


Streams = dict[str, Stream]
"""By the column of the examples that each reads."""


def pin_streams(job: Job) -> Streams:
    if job.features.decoder == "decord" and not find_spec("decord"):
        raise UserError("features.decoder: decord is not installed on this platform; use pyav")
    return {column: Stream(settings, pin(settings.encoder)) for column, settings in job.streams.items()}
