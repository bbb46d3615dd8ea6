"""A transformers text encoder."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
import transformers

from vqa_ray.config import MASK, Precision, TextFeatures
from vqa_ray.devices import autocast, local_device
from vqa_ray.encoders import Tokens
from vqa_ray.encoders.batches import Batches
from vqa_ray.encoders.linear import freeze
from vqa_ray.encoders.pretrained import from_pretrained, load_model
from vqa_ray.encoders.weights import Weights
from vqa_ray.errors import UserError

BATCH_TOKENS = {"cpu": 2048, "cuda": 32768}


class TextEncoder:
    """Gives the last hidden state of each token."""

    def __init__(self, settings: TextFeatures, weights: Weights, gpu: bool, precision: Precision) -> None:
        self.precision = precision
        self.device = local_device(gpu)
        self.batches = Batches(self.device, BATCH_TOKENS[self.device.type])
        self.model = load_model(weights)
        freeze(self.model, self.device, precision)
        if self.model.main_input_name != "input_ids":
            raise UserError(f"{weights.source} is not a text encoder")
        self.tokenizer = from_pretrained(transformers.AutoTokenizer, weights)
        positions = getattr(self.model.config, "max_position_embeddings", None)
        if positions and positions < self.tokenizer.model_max_length:  # It was saved with no limit.
            self.tokenizer.model_max_length = positions - 2  # RoBERTa's start at the third.

    @torch.inference_mode()
    def __call__(self, inputs: Sequence[bytes]) -> list[Tokens]:
        texts = [str(text, "utf-8").replace(MASK, self.tokenizer.unk_token or "") for text in inputs]
        ids = self.tokenizer(texts, truncation=True)["input_ids"]
        # Texts of one length go together: no work is spent on padding, and none depends on its batch.
        by_length = defaultdict(list)
        for row, text in enumerate(ids):
            by_length[len(text)].append(row)
        tokens: dict[int, Tokens] = {}
        with autocast(self.device, self.precision):
            for length, rows in by_length.items():
                alike = [np.array(ids[row]) for row in rows]
                hidden = self.batches.map(lambda batch: self.model(input_ids=batch).last_hidden_state, alike, length)
                tokens.update(zip(rows, hidden, strict=True))
        return [tokens[row] for row in range(len(inputs))]


class SentenceEncoder(TextEncoder):
    """Gives the mean of those states, as sentence-transformers does."""

    def __call__(self, inputs: Sequence[bytes]) -> list[Tokens]:
        return [tokens.mean(0, np.float32, keepdims=True).astype(np.float16) for tokens in super().__call__(inputs)]
