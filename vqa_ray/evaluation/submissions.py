"""The layouts of the benchmarks' results files."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from vqa_ray.config import Job
from vqa_ray.tasks import TASKS, default_job


class Submission(NamedTuple):
    name: str
    """The key of a prediction's question or image."""
    text: str
    numbered: bool
    """Whether an id of digits is written as a number."""
    also: tuple[str, ...] = ()
    """The example's columns that are written too."""

    @property
    def keys(self) -> set[str]:
        return {self.name, *self.also, self.text}

    def row(self, example: Mapping[str, Any], text: object) -> dict[str, Any]:
        name = example["id"] or example["alias"] or example["media"]
        return {
            self.name: int(name) if self.numbered and re.fullmatch(r"0|[1-9][0-9]*", name) else name,
            **{column: example[column] for column in self.also},
            self.text: text,
        }


COCO_NAME = "image_id"
CAPTIONED = {task: Submission(COCO_NAME, job.output, True) for task in TASKS if not (job := default_job(task)).asks}
"""COCO's layout, for each task that learns from captions."""
VQA = Submission("question_id", "answer", True)
GQA = Submission("questionId", "prediction", False)
TABLE = Submission(VQA.name, GQA.text, False, ("media", "question"))
"""Not with `answer`, so that no table of labels is taken for an earlier output."""


def submission_for(job: Job) -> Submission:
    return {"gqa": GQA, "table": TABLE}.get(job.data.format, VQA) if job.asks else CAPTIONED[job.task]
