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

    def row(self, example: Mapping[str, Any], text: object) -> dict[str, Any]:
        name = example["id"] or example["alias"] or example["media"]
        return {
            self.name: int(name) if self.numbered and re.fullmatch(r"0|[1-9][0-9]*", name) else name,
            self.text: text,
        }


COCO_NAME = "image_id"
CAPTIONED = {task: Submission(COCO_NAME, job.output, True) for task in TASKS if not (job := default_job(task)).asks}
"""COCO's layout, for each task that learns from captions."""
VQA = Submission("question_id", "answer", True)
GQA = Submission("questionId", "prediction", False)


def submission_for(job: Job) -> Submission:
    return GQA if job.data.format == "gqa" else VQA if job.asks else CAPTIONED[job.task]
