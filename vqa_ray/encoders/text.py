"""A transformers text encoder."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch

from vqa_ray.config import MASK, Precision, TextFeatures
from vqa_ray.devices import autocast, local_device
from vqa_ray.encoders import Tokens
from vqa_ray.encoders.batches import Batches
from vqa_ray.encoders.linear import freeze
from vqa_ray.encoders.pretrained import load_model, load_tokenizer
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
        needs_more = self.model.config.is_encoder_decoder or hasattr(self.model, "vision_model")  # T5 and CLIP do.
        if self.model.main_input_name != "input_ids" or needs_more:
            raise UserError(f"{weights.source} is not a text encoder")
        freeze(self.model, self.device, precision)
        self.tokenizer = load_tokenizer(weights)
        positions = getattr(self.model.config, "max_position_embeddings", None)
        if positions and positions < self.tokenizer.model_max_length:  # It was saved with no limit.
            self.tokenizer.model_max_length = positions - 2  # RoBERTa's start at the third.

    @torch.inference_mode()
    def __call__(self, inputs: Sequence[bytes]) -> list[Tokens]:
        texts = [str(text, "utf-8").replace(MASK, self.tokenizer.unk_token or "") for text in inputs]
        # A tokenizer that adds no tokens of its own, as GPT-2's, gives none for an empty text.
        ids = [own or [self.tokenizer.eos_token_id or 0] for own in self.tokenizer(texts, truncation=True)["input_ids"]]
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
