"""The layouts of the benchmarks' results files."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple


class Submission(NamedTuple):
    name: str
    """The key of a prediction's question or image."""
    text: str
    numbered: bool
    """Whether an id of digits is written as a number."""

    def row(self, example: Mapping[str, Any], text: str) -> dict[str, Any]:
        name = example["id"] or example["alias"] or example["media"]
        return {
            self.name: int(name) if self.numbered and re.fullmatch(r"0|[1-9][0-9]*", name) else name,
            self.text: text,
        }


COCO = Submission("image_id", "caption", True)
VQA = Submission("question_id", "answer", True)
GQA = Submission("questionId", "prediction", False)


def submission_for(data_format: str, asks: bool) -> Submission:
    return GQA if data_format == "gqa" else VQA if asks else COCO
