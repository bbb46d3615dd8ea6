"""From raw files and questions to predictions, by the same steps as extraction and evaluation."""

import json
from collections.abc import Iterable, Sequence
from functools import cache
from io import BytesIO
from itertools import batched
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from PIL import Image

from vqa_ray.datasets.examples import MAX_TEXT_CHARACTERS, MAX_TEXTS, Example, table_of
from vqa_ray.datasets.files import tidy
from vqa_ray.devices import device_of
from vqa_ray.encoders import Encoder, Tokens
from vqa_ray.errors import MediaError, UserError
from vqa_ray.features.inputs import Inputs
from vqa_ray.features.table import FeatureTable
from vqa_ray.tasks.task import Prediction, predict
from vqa_ray.training.bundle import Bundle

ROWS_AT_ONCE = 32


class Query(NamedTuple):
    """What is said beside a file."""

    question: str | None = None
    choices: Sequence[str] | None = None
    captions: Sequence[str] | None = None

    def example(self, bundle: Bundle, most_texts: int = MAX_TEXTS) -> pa.Table:
        """One row, as a reader would give it. Raises `UserError` if it does not suit the model."""
        question = _valid(self.question or "")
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
        if max(len(choices), len(captions)) > most_texts:
            raise UserError(f"there are more than {most_texts} choices or captions")
        asked = Example("", None, [], question or None, choices=list(dict.fromkeys(choices)) or None, captions=captions)
        return bundle.task.completed(table_of([asked]))


def _listed(texts: Sequence[str] | None) -> list[str]:
    if isinstance(texts, str):
        raise UserError("choices and captions are lists of texts")
    return [] if texts is None else [text for text in map(_valid, texts) if text]


def _valid(text: str) -> str:
    """Arrow refuses lone surrogates."""
    return tidy(text).encode(errors="replace").decode()


class Asked(NamedTuple):
    example: pa.Table
    media: dict[str, Tokens]
    """Its file's features, for each stream that reads files."""


class Predictor:
    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        gpu = device_of(bundle.model).type == "cuda"
        self.encoders = {name: stream.encoder(gpu, bundle.job.precision) for name, stream in bundle.streams.items()}
        self.pictures = {name: stream.picture for name, stream in bundle.streams.items() if stream.picture}

    def __call__(self, media: bytes, query: Query | None = None) -> Prediction:
        """Raises `MediaError` for a bad file, and `UserError` for a bad question."""
        return self.many([(media, query or Query())])[0]

    def many(self, rows: Iterable[tuple[bytes, Query]]) -> list[Prediction]:
        predictions = []
        for batch in batched(rows, ROWS_AT_ONCE, strict=False):
            examples = [query.example(self.bundle) for _, query in batch]
            files = list(dict.fromkeys(media for media, _ in batch))
            features = {
                name: dict(zip(files, encode(self.encoders[name], list(map(stream.decode, files))), strict=True))
                for name, stream in self.bundle.streams.items()
                if name in self.pictures
            }
            own = ({name: tokens[media] for name, tokens in features.items()} for media, _ in batch)
            predictions += self.answer(list(map(Asked, examples, own, strict=True)))
        return predictions

    def answer(self, batch: Sequence[Asked]) -> list[Prediction]:
        examples, features = pa.concat_tables(asked.example for asked in batch), {}
        for name, stream in self.bundle.streams.items():
            if name in self.pictures:
                # Questions about one file then share the work on it.
                files = [asked.media[name] for asked in batch]
                _, first, owners = np.unique(list(map(id, files)), return_index=True, return_inverse=True)
                features[name] = FeatureTable.of([files[row] for row in first]).take(owners)
            else:
                inputs = Inputs.of(examples, name, stream)
                texts = [text.encode() for text in inputs.sources.values()]
                features[name] = FeatureTable.of(encode(self.encoders[name], texts) if texts else []).arranged(inputs)
        return predict(self.bundle.task, self.bundle.model, examples, features)

    def check(self) -> None:
        """Raises if the model cannot predict."""
        if any(weights.isnan().any() for weights in self.bundle.model.state_dict().values()):
            raise UserError("some of its weights are not numbers")
        json.dumps(self(_test_card(), Query("what is this?") if self.bundle.job.asks else None), allow_nan=False)


def encode(encoder: Encoder, inputs: Sequence[bytes]) -> list[Tokens]:
    features = encoder(inputs)
    if not all(np.isfinite(tokens).all() for tokens in features):
        raise MediaError("the features overflow float16")
    return features


@cache
def _test_card() -> bytes:
    Image.radial_gradient("L").save(file := BytesIO(), "PNG")
    return file.getvalue()
