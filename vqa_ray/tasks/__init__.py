"""The tasks. Their settings import at once; their models need torch, and load on demand."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from vqa_ray.config import Job
from vqa_ray.tasks.caption.settings import CaptionJob
from vqa_ray.tasks.tags.settings import TagsJob
from vqa_ray.tasks.vqa.settings import AttentionJob, ChoiceJob, LstmJob

if TYPE_CHECKING:
    from vqa_ray.tasks.task import Task

TASKS: dict[str, dict[str, type[Job]]] = {
    "caption": {"attention": CaptionJob},
    "vqa": {"attention": AttentionJob, "lstm": LstmJob, "multiple-choice": ChoiceJob},
    "tags": {"cca": TagsJob},
}
"""By task and architecture. A task's first is its default."""


def default_job(task: str) -> type[Job]:
    return next(iter(TASKS[task].values()))


def task_class(job: Job) -> type[Task]:
    return resolve_name(job.implementation)
