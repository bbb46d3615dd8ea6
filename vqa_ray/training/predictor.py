"""From raw files and questions to predictions, by the same steps as extraction and evaluation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from vqa_ray.datasets.examples import MAX_TEXT_CHARACTERS, MAX_TEXTS, Example, table_of
from vqa_ray.datasets.files import tidy
from vqa_ray.devices import device_of
from vqa_ray.errors import MediaError, UserError
from vqa_ray.features.inputs import Inputs
from vqa_ray.features.table import FeatureTable
from vqa_ray.tasks.task import Prediction, predict
from vqa_ray.training.bundle import Bundle


class Query(NamedTuple):
    """What is said beside a file."""

    question: str | None = None
    choices: Sequence[str] | None = None
    captions: Sequence[str] | None = None

    def example(self, bundle: Bundle) -> pa.Table:
        """One row, as a reader would give it. Raises `UserError` if it does not suit the model."""
        question = tidy(self.question or "")
        choices, captions = _listed(self.choices), _listed(self.captions)
        if not bundle.job.asks and (self.question is not None or choices or captions):
            raise UserError(f"a {bundle.job.task} model takes no question")
        if bundle.job.asks and not question:
            raise UserError(f"a {bundle.job.task} model needs a question")
        if len(choices) == 1:  # Most likely several, joined by commas.
            raise UserError("there is only one choice; give each by itself")
        if captions and not any(width for name, (_, width) in bundle.shapes.items() if name.endswith("captions")):
            raise UserError("this model reads no captions")
        if max(map(len, [question, *choices, *captions])) > MAX_TEXT_CHARACTERS:
            raise UserError(f"a question, choice or caption is past the limit of {MAX_TEXT_CHARACTERS} characters")
        if max(len(choices), len(captions)) > MAX_TEXTS:
            raise UserError(f"there are more than {MAX_TEXTS} choices or captions")
        asked = Example("", None, [], question or None, choices=list(dict.fromkeys(choices)) or None, captions=captions)
        return bundle.task.completed(table_of([asked]))


def _listed(texts: Sequence[str] | None) -> list[str]:
    if isinstance(texts, str):
        raise UserError("choices and captions are lists of texts")
    return [] if texts is None else [text for text in map(tidy, texts) if text]


class Decoded(NamedTuple):
    example: pa.Table
    frames: dict[str, bytes]
    """For each stream that reads the file."""


class Predictor:
    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        gpu = device_of(bundle.model).type == "cuda"
        self.encoders = {stream: stream.encoder(gpu, bundle.job.precision) for stream in set(bundle.streams.values())}

    def __call__(self, media: bytes, query: Query | None = None) -> Prediction:
        return self.predict(self.decode(media, query or Query()))

    def decode(self, media: bytes, query: Query) -> Decoded:
        """Raises `MediaError` for a bad file, and `UserError` for a bad question."""
        example, streams = query.example(self.bundle), self.bundle.streams
        return Decoded(example, {name: stream.decode(media) for name, stream in streams.items() if stream.picture})

    def predict(self, decoded: Decoded) -> Prediction:
        features = {}
        for name, stream in self.bundle.streams.items():
            if stream.picture:
                features[name] = FeatureTable.of(self.encoders[stream]([decoded.frames[name]]))
            else:
                inputs = Inputs.of(decoded.example, name, stream)
                texts = [text.encode() for text in inputs.sources.values()]
                features[name] = FeatureTable.of(self.encoders[stream](texts) if texts else []).arranged(inputs)
            if not np.isfinite(features[name].tokens.numpy()).all():
                raise MediaError("the features overflow float16")
        return predict(self.bundle.task, self.bundle.model, decoded.example, features)[0]
