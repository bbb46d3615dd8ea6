"""The answers that a model knows."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from vqa_ray.errors import UserError
from vqa_ray.features.inputs import Indices, spread
from vqa_ray.tasks.vqa.normalise import as_written, caseless
from vqa_ray.tasks.vqa.settings import Answers


@dataclass(frozen=True)
class Vocabulary:
    texts: list[str]
    """The commonest first, each in its usual spelling: where people agree, the benchmark accepts no other."""

    @classmethod
    def fit(cls, examples: pa.Table, settings: Answers) -> Self:
        texts, which, _ = spread(examples["references"])
        spellings: dict[str, Counter[str]] = defaultdict(Counter)
        for text, count in zip(texts, np.bincount(which).tolist(), strict=True):
            spellings[caseless(text)][as_written(text)] += count
        common = [answer for answer, counts in spellings.items() if answer and counts.total() >= settings.min_count]
        if not common:
            raise UserError(f"no answer occurs {settings.min_count} times in training; lower answers.min_count")
        common.sort(key=lambda answer: (-spellings[answer].total(), answer))
        return cls([spellings[answer].most_common(1)[0][0] for answer in common[: settings.size]])

    def __len__(self) -> int:
        return len(self.texts)

    @cached_property
    def _columns(self) -> dict[str, int]:
        return {caseless(text): column for column, text in enumerate(self.texts)}

    def find(self, answers: Iterable[str]) -> Indices:
        """The place of each of `answers`, or -1."""
        return np.array([self._columns.get(caseless(answer), -1) for answer in answers], np.int64)

    def votes(self, examples: pa.Table) -> csr_array:
        """How many people gave each answer [examples, answers]."""
        texts, which, rows = spread(examples["references"])
        known = (columns := self.find(texts)[which]) >= 0
        return csr_array((np.ones(known.sum(), np.float32), (rows[known], columns[known])), (len(examples), len(self)))


def shares(votes: csr_array) -> csr_array:
    """With each row scaled to add up to one."""
    return csr_array(votes.multiply(1 / votes.sum(1)[:, None].clip(min=1)), dtype=np.float32)
