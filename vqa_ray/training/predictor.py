"""From raw files and questions to predictions, by the same steps as extraction and evaluation."""

import numpy as np

from vqa_ray.datasets.examples import MAX_TEXT_CHARACTERS
from vqa_ray.devices import device_of
from vqa_ray.errors import MediaError, UserError
from vqa_ray.features.table import FeatureTable
from vqa_ray.tasks.task import Prediction, predict
from vqa_ray.training.bundle import Bundle

Inputs = dict[str, bytes]
"""One example's decoded input for each stream."""


class Predictor:
    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        gpu = device_of(bundle.model).type == "cuda"
        self.encoders = {column: stream.encoder(gpu, bundle.job.precision) for column, stream in bundle.streams.items()}

    def decode(self, media: bytes, question: str | None = None) -> Inputs:
        """Raises `MediaError` for a bad file, and `UserError` for a bad question."""
        content = {"media": media, "question": (checked_question(self.bundle, question) or "").encode()}
        return {column: stream.decode(content[column]) for column, stream in self.bundle.streams.items()}

    def __call__(self, media: bytes, question: str | None = None) -> Prediction:
        return self.predict(self.decode(media, question))

    def predict(self, inputs: Inputs) -> Prediction:
        features = {}
        for column, encoder in self.encoders.items():
            (tokens,) = encoder([inputs[column]])
            if not np.isfinite(tokens).all():
                raise MediaError("the features overflow float16")
            features[column] = FeatureTable.of([tokens])
        return predict(self.bundle.task, self.bundle.model, features)[0]


def checked_question(bundle: Bundle, question: str | None) -> str | None:
    """`question`, with its white space tidied."""
    if "question" not in bundle.streams:
        if question is not None:
            raise UserError(f"a {bundle.job.task} model takes no question")
    elif not question or question.isspace():
        raise UserError(f"a {bundle.job.task} model needs a question")
    elif len(question) > MAX_TEXT_CHARACTERS:
        raise UserError(f"the question is past the limit of {MAX_TEXT_CHARACTERS} characters")
    return question and " ".join(question.split())
