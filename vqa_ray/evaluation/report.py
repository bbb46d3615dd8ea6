"""A run's report: one HTML page that loads nothing."""

from pathlib import Path
from typing import Any

from vqa_ray.config import Job, dotted
from vqa_ray.pages import render
from vqa_ray.tasks.task import Figure

TEMPLATE = Path(__file__).with_name("report.html.j2")


def run_report(job: Job, result: dict[str, Any], figure: Figure | None) -> dict[str, bytes]:
    """Its files, by name."""
    settings = dotted(job.model_dump(mode="json"))
    page = render(TEMPLATE, title=result["model"], result=result, settings=settings, figure=figure)
    return {"report.html": page.encode()} | ({f"{figure.name}.png": figure.png()} if figure else {})


def figure_page(title: str, figure: Figure) -> bytes:
    return render(TEMPLATE, title=title, result=None, settings=None, figure=figure).encode()
