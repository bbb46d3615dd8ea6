"""A table of word vectors."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vqa_ray.config import Precision, WordVectors
from vqa_ray.encoders import Tokens
from vqa_ray.encoders.weights import Weights


class WordEncoder:
    """Gives each text, of lower-case words between spaces, the mean of those that the table has, or else zeros."""

    def __init__(self, settings: WordVectors, weights: Weights, gpu: bool, precision: Precision) -> None:
        self.rows = {word: row for row, word in enumerate(json.loads(Path(weights.source, "words.json").read_bytes()))}
        self.vectors = np.load(Path(weights.source, "vectors.npy"), "r")

    def __call__(self, inputs: Sequence[bytes]) -> list[Tokens]:
        known = ([self.rows[word] for word in str(text, "utf-8").split() if word in self.rows] for text in inputs)
        means = (self.vectors[rows].sum(0, np.float32, keepdims=True) / max(len(rows), 1) for rows in known)
        return [mean.astype(np.float16) for mean in means]
