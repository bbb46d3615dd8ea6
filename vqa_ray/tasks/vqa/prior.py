"""The best guess that ignores the image: a classifier on the question's words alone."""

import re
import zlib
from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import ceil

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from vqa_ray.features.inputs import Indices
from vqa_ray.features.table import ranges

BUCKETS = 2**14
WIDTH = 64
BATCH = 128
EPOCHS = 6
LEARNING_RATE = 0.03
FEWEST_STEPS, MOST_STEPS = 100, 4000
QUESTIONS_AT_ONCE = 4096


class QuestionPrior(nn.Module):
    """Averages embeddings of a question's hashed words and word pairs."""

    def __init__(self, answers: int) -> None:
        super().__init__()
        self.grams = nn.EmbeddingBag(BUCKETS, WIDTH, _weight=torch.zeros(BUCKETS, WIDTH))
        self.classify = nn.Linear(WIDTH, answers)

    def fit(self, questions: Sequence[str], targets: csr_array) -> None:
        """Learns `targets` [questions, answers], whose rows sum to one."""
        generator = torch.Generator().manual_seed(0)
        nn.init.normal_(self.classify.weight, std=WIDTH**-0.5, generator=generator)
        nn.init.zeros_(self.classify.bias)
        grams, lengths = _grams(questions)
        starts = lengths.cumsum() - lengths
        steps = int(np.clip(ceil(EPOCHS * len(questions) / BATCH), FEWEST_STEPS, MOST_STEPS))
        optimizer = torch.optim.Adam(self.parameters(), LEARNING_RATE, fused=True)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
        for rows in np.resize(np.random.default_rng(0).permutation(len(questions)), (steps, BATCH)):
            logits = self(grams[ranges(starts[rows], lengths[rows])], lengths[rows])
            optimizer.zero_grad()
            cross_entropy(logits, torch.from_numpy(targets[rows].toarray())).backward()
            optimizer.step()
            schedule.step()

    def forward(self, grams: Indices, lengths: Indices) -> Tensor:
        return self.classify(self.grams(torch.from_numpy(grams), torch.from_numpy(lengths.cumsum() - lengths)))

    @torch.inference_mode()
    def logits(self, questions: Sequence[str]) -> Iterator[NDArray[np.float32]]:
        for start in range(0, len(questions), QUESTIONS_AT_ONCE):
            yield from self(*_grams(questions[start : start + QUESTIONS_AT_ONCE])).numpy()


def _grams(questions: Sequence[str]) -> tuple[Indices, Indices]:
    """The buckets of all the questions end to end, and how many each has."""
    buckets, lengths = [], []
    for question in questions:
        words = ["^", *re.findall(r"\w+", question.lower()), "$"]
        grams = [*words, *map(" ".join, pairwise(words))]
        buckets += [zlib.crc32(gram.encode()) % BUCKETS for gram in grams]
        lengths.append(len(grams))
    return np.array(buckets), np.array(lengths)
