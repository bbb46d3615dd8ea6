"""A stream is one way of turning inputs into features: an encoder's settings, with its weights pinned."""

import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from vqa_ray import media
from vqa_ray.config import (
    CaptionFeatures,
    Encoding,
    ExactPicture,
    ImageFeatures,
    Job,
    ObjectFeatures,
    Precision,
    SentenceFeatures,
    WordVectors,
)
from vqa_ray.datasets.vectors import read_vectors, write_table
from vqa_ray.encoders import Encoder, load_encoder
from vqa_ray.encoders.sharing import shared
from vqa_ray.encoders.weights import Weights, pin
from vqa_ray.errors import UserError
from vqa_ray.features.keys import content_key, file_key
from vqa_ray.storage import place
from vqa_ray.storage.files import read_json, write_json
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
        if getattr(self.settings, "precision", None) == "float":
            unused.add("precision")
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
                return ExactPicture.model_validate_json(self.weights.picture or "{}")
        return None

    @property
    def frames(self) -> int:
        """At most, of one file; 0 for a text."""
        return self.picture.frames if self.picture else 0

    def decode(self, content: bytes) -> bytes:
        """What the encoder reads, from a file's bytes or a UTF-8 text. Raises `MediaError`."""
        if picture := self.picture:
            return media.decode(content, picture).tobytes()
        return content

    def encoder(self, gpu: bool, precision: Precision) -> Encoder:
        key = self.fingerprint, self.period, gpu, precision
        return shared(key, lambda: load_encoder(self.settings, self.weights.fetched(), gpu, precision))

    def published(self, workspace: Workspace) -> Self:
        """For nodes that share no disk with this one."""
        return replace(self, weights=self.weights.published(workspace.encoders))


Streams = dict[str, Stream]
"""By their names in `Job.streams`."""


Registered = Callable[[str], Path | None]
"""Gives the bundle of a model's name, if it is one."""


def pin_streams(job: Job, workspace: Workspace, registered: Registered = lambda name: None) -> Streams:
    if job.features.decoder == "decord" and not find_spec("decord"):
        raise UserError("features.decoder: decord is not installed on this platform; use pyav")
    return {name: pin_stream(settings, workspace, registered) for name, settings in job.streams.items()}


def pin_stream(settings: Encoding, workspace: Workspace, registered: Registered = lambda name: None) -> Stream:
    return Stream(settings, _pin(settings, workspace, registered)).published(workspace)


def _pin(settings: Encoding, workspace: Workspace, registered: Registered) -> Weights:
    match settings:
        case CaptionFeatures(encoder=generator, reader=reader):
            return replace(
                _as_before(str(registered(generator) or generator), workspace), reader=_as_before(reader, workspace)
            )
        case WordVectors(encoder=file, width=width):
            cache = workspace.converted / file_key(place(file))[:24]
            if not ((table := cache / f"table-{width}") / "words.json").exists():
                write_table(read_vectors(place(file), width, cache), table)
            return Weights.of_table(table)
    return _as_before(settings.encoder, workspace)


def _as_before(name: str, workspace: Workspace) -> Weights:
    """A hub's name keeps its first revision, or a head with an empty cache could encode everything again."""
    record = workspace.revisions / f"{content_key(os.fsencode(name))[:24]}.json"
    if not Path(name).exists() and (before := read_json(record)):
        return pin(before)
    if not ((weights := pin(name, workspace.converted)).local or "@" in name):
        write_json(record, f"{weights.source}@{weights.revision}")
    return weights
