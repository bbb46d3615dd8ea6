"""What the shell offers on Tab. Where that is nothing, it offers files."""

import typer

from vqa_ray.errors import UserError
from vqa_ray.recipes import JOBS, SPACES, job_class, job_tree
from vqa_ray.recipes.checking import keys_of


def jobs() -> list[str]:
    return list(JOBS.shipped)


def spaces() -> list[str]:
    return list(SPACES.shipped)


def recipes() -> list[str]:
    return sorted({*jobs(), *spaces()})


def keys(context: typer.Context) -> list[str]:
    """Those of the job that the command has named."""
    try:
        return [f"{key}=" for key in keys_of(job_class(job_tree(context.params.get("job") or "")))]
    except UserError, OSError:
        return []
