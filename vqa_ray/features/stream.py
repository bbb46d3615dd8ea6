"""A stream is one way of turning inputs into features: an encoder's settings, with its weights pinned."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from vqa_ray import media
from vqa_ray.config import CaptionFeatures, Encoding, ImageFeatures, Job, ObjectFeatures, Precision, SentenceFeatures
from vqa_ray.encoders import Encoder, load_encoder
from vqa_ray.encoders.weights import Weights, pin
from vqa_ray.errors import UserError
from vqa_ray.workspace import Workspace

RECIPE_VERSION = 2
"""Raise this when the same settings come to give other features."""


@dataclass(frozen=True)
class Stream:
    settings: Encoding
    weights: Weights

    @property
    def recipe(self) -> dict[str, Any]:
        """All that shapes a token. The encoder's name and the hardware do not, and the period only picks some."""
        unused = {"grid"} if self.weights.family == "videomae" else set()
        if not (self.weights.has_text_tower and getattr(self.settings, "regions", False)):
            unused.add("regions")
        recipe = self.settings.model_dump(exclude={"encoder", "period", *unused})
        if self.weights.reader:
            recipe["reader"] = self.weights.reader.revision
        if isinstance(self.settings, SentenceFeatures):
            recipe["pooling"] = "mean"
        return recipe | {"weights": self.weights.revision, "recipe_version": RECIPE_VERSION}

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps(self.recipe, sort_keys=True).encode()).hexdigest()[:24]

    @property
    def period(self) -> int:
        return self.settings.period if isinstance(self.settings, ImageFeatures) else 1

    @property
    def picture(self) -> ImageFeatures | None:
        """How a file becomes frames, or None if the stream reads texts."""
        match self.settings:
            case ImageFeatures():
                return self.settings
            case ObjectFeatures(size=size):
                return ImageFeatures(size=size, interpolation="bilinear")
            case CaptionFeatures():
                return ImageFeatures.model_validate_json(self.weights.picture or "{}")
        return None

    def decode(self, content: bytes, mirrored: bool = False) -> bytes:
        """What the encoder reads, from a file's bytes or a UTF-8 text. Raises `MediaError`."""
        if picture := self.picture:
            return media.decode(content, picture)[:, :, :: -1 if mirrored else 1].tobytes()
        return content

    def encoder(self, gpu: bool, precision: Precision) -> Encoder:
        return load_encoder(self.settings, self.weights, gpu, precision)


Streams = dict[str, Stream]
"""By their names in `Job.streams`."""


def pin_streams(
    job: Job, workspace: Workspace, registered: Callable[[str], Path | None] = lambda name: None
) -> Streams:
    """`registered` gives the bundle of a model's name, if it is one."""
    if job.features.decoder == "decord" and not find_spec("decord"):
        raise UserError("features.decoder: decord is not installed on this platform; use pyav")

    def weights(settings: Encoding) -> Weights:
        if isinstance(settings, CaptionFeatures):
            return replace(pin(str(registered(settings.encoder) or settings.encoder)), reader=pin(settings.reader))
        return pin(settings.encoder, workspace.converted)

    return {name: Stream(settings, weights(settings)) for name, settings in job.streams.items()}
