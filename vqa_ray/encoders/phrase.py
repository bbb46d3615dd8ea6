"""SigLIP's text tower, which places a phrase near the pictures that it describes."""

from collections.abc import Sequence

import numpy as np
import torch

from vqa_ray.config import Precision, TextFeatures
from vqa_ray.devices import autocast, local_device
from vqa_ray.encoders import Tokens
from vqa_ray.encoders.batches import Batches
from vqa_ray.encoders.linear import freeze
from vqa_ray.encoders.pretrained import load_model, load_tokenizer
from vqa_ray.encoders.text import BATCH_TOKENS
from vqa_ray.encoders.weights import Weights


class PhraseEncoder:
    """Gives one vector for each text."""

    def __init__(self, settings: TextFeatures, weights: Weights, gpu: bool, precision: Precision) -> None:
        self.precision = precision
        self.device = local_device(gpu)
        self.batches = Batches(self.device, BATCH_TOKENS[self.device.type])
        self.model = load_model(weights).text_model
        freeze(self.model, self.device, precision)
        self.tokenizer = load_tokenizer(weights)

    @torch.inference_mode()
    def __call__(self, inputs: Sequence[bytes]) -> list[Tokens]:
        # It was trained on padded texts with no mask, and its result is the state of the last place.
        length, texts = self.model.config.max_position_embeddings, [str(text, "utf-8") for text in inputs]
        ids = self.tokenizer(texts, padding="max_length", max_length=length, truncation=True)["input_ids"]
        rows = list(np.array(ids))
        with autocast(self.device, self.precision):
            vectors = self.batches.map(lambda batch: self.model(input_ids=batch).pooler_output, rows, length)
        return list(vectors[:, None])
