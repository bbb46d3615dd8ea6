"""VQA accuracy."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


def normalise(answer: str) -> str:
    return " ".join(answer.lower().split())


def accuracy(answer: str, references: Sequence[str]) -> float:
    """The VQA benchmark's consensus: min(matches / 3, 1), averaged over leaving each reference out.

    Up to three references cannot form such a consensus, and there matching any of them is right.
    """
    matches = [normalise(reference) for reference in references].count(normalise(answer))
    people = len(references)
    if people <= 3:
        return float(matches > 0)
    return (matches * min((matches - 1) / 3, 1) + (people - matches) * min(matches / 3, 1)) / people


class AnswerScorer:
    """Scores all questions, and each kind of question by itself."""

    def __init__(self, references: Sequence[Sequence[str]], kinds: Sequence[str | None]) -> None:
        self.references = references
        named = sorted({kind for kind in kinds if kind})
        self.names = ["accuracy", *(f"accuracy_{kind}" for kind in named)]
        self.members = np.array([[True, *(kind == name for name in named)] for kind in kinds], float)

    def statistics(self, predictions: Sequence[str]) -> NDArray[np.float64]:
        right = np.array([accuracy(*pair) for pair in zip(predictions, self.references, strict=True)])
        return np.hstack([right[:, None] * self.members, self.members])

    def scores(self, totals: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
        right, asked = np.split(totals, 2, -1)
        return dict(zip(self.names, np.moveaxis(right / np.maximum(asked, 1), -1, 0), strict=True))
