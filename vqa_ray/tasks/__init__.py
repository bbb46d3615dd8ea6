"""The tasks. Their settings import at once; their models need torch, and load on demand."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

from vqa_ray.config import Job
from vqa_ray.tasks.caption.settings import CaptionJob
from vqa_ray.tasks.vqa.settings import VqaJob

if TYPE_CHECKING:
    from vqa_ray.tasks.task import Task


class TaskEntry(NamedTuple):
    job: type[Job]
    task: str


TASKS = {
    "caption": TaskEntry(CaptionJob, "vqa_ray.tasks.caption.task:CaptionTask"),
    "vqa": TaskEntry(VqaJob, "vqa_ray.tasks.vqa.task:VqaTask"),
}


def task_class(job: Job) -> "type[Task]":
    return resolve_name(TASKS[job.task].task)
