"""A question's words, and their vectors."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from vqa_ray.config import MASK
from vqa_ray.datasets.vectors import Vectors
from vqa_ray.errors import UserError
from vqa_ray.features.inputs import Indices

WORD = re.compile(r"[^\W_]+")
# Beside the training words, a model keeps this many of the file's first, for the questions to come.
SPARE_VECTORS = 50_000
# A rarer word is read as unknown, which so gets trained.
MIN_COUNT = 2


@dataclass(frozen=True)
class Lexicon:
    """Word 0 is the unknown word. Those after it are learnt, and the last ones have frozen `vectors`."""

    words: list[str]
    vectors: Tensor

    @classmethod
    def fit(cls, questions: Sequence[str], width: int, given: Vectors | None) -> Self:
        counts = Counter(word for question in questions for word in _words(question))
        del counts[MASK.lower()]
        rows: dict[str, int] = {}
        for row, word in enumerate(given.words if given else ()):
            if word in counts or (row < SPARE_VECTORS and _words(word) == [word]):
                rows.setdefault(word, row)
        if given and not rows.keys() & counts.keys():
            raise UserError("words.vectors holds none of the training questions' words")
        learnt = sorted(word for word, count in counts.items() if count >= MIN_COUNT and word not in rows)
        vectors = given.values[list(rows.values())] if given else np.zeros((0, width), np.float16)
        return cls(["", *learnt, *rows], torch.from_numpy(np.array(vectors)))

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(json.loads((folder / "words.json").read_bytes()), load_file(folder / "words.safetensors")["vectors"])

    def save(self, folder: Path) -> None:
        (folder / "words.json").write_text(json.dumps(self.words))
        save_file({"vectors": self.vectors}, folder / "words.safetensors")

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {word: place for place, word in enumerate(self.words)}

    def encode(self, questions: Sequence[str]) -> tuple[Indices, Indices]:
        """The words of `questions` end to end, and how many each has."""
        ids = [[self._ids.get(word, 0) for word in _words(question)] or [0] for question in questions]
        return np.array([word for question in ids for word in question]), np.array(list(map(len, ids)))


def _words(text: str) -> list[str]:
    return WORD.findall(text.lower())
