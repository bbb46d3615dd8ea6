"""A run's report: one HTML page that loads nothing."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from vqa_ray.config import ImageFeatures, Job, Split
from vqa_ray.evaluation.charts import BLUE, GREY, ORANGE, by_epoch, chart
from vqa_ray.evaluation.scores import Scores, caveats, file_numbers
from vqa_ray.features.inputs import Indices
from vqa_ray.features.thumbnails import thumbnails
from vqa_ray.pages import render
from vqa_ray.tasks.task import Analysable, Figure, Predicted
from vqa_ray.training.bundle import Bundle
from vqa_ray.training.state import Epoch

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SHOWN = 6
SHOWN_REFERENCES = 40
THUMBNAIL = 160


def run_report(
    bundle: Bundle, result: dict[str, Any], history: Sequence[Epoch], scored: dict[Split, Scores]
) -> dict[str, bytes]:
    """Its files, by name. The examples are of the last split that was `scored`."""
    task, split = bundle.task, next(reversed(scored), None)
    predicted = scored[split].predicted if split else None
    figure = bundle.searchable.draw(bundle.model, bundle.index) if bundle.index else None
    page = render(
        Path(__file__).with_name("report.html.j2"),
        title=result["model"],
        result=result,
        settings=bundle.job.values,
        headline=task.headline,
        caveats=caveats(scored),
        curves=history and _curves(history, task.headline, result["training"]["best_epoch"]),
        split="validation" if split == "val" else split,
        examples=predicted and _examples(bundle.job, predicted),
        analysis=predicted and isinstance(task, Analysable) and task.analysis(predicted),
        figure=figure,
    )
    return {"report.html": page.encode()} | ({f"{figure.name}.png": figure.png()} if figure else {})


def figure_page(title: str, figure: Figure) -> bytes:
    return render(Path(__file__).with_name("figure.html.j2"), title=title, figure=figure).encode()


def _curves(history: Sequence[Epoch], headline: str, kept: int) -> str:
    def panel(axes: Axes, title: str, names: list[str]) -> None:
        for name in names:
            by_epoch(axes, [epoch[name] for epoch in history], label=name, color=ORANGE if "val" in name else BLUE)
        axes.axvline(kept, color=GREY, linestyle=":", label="the kept epoch", zorder=0)
        axes.set_title(title)
        if title == "Loss":
            axes.legend()

    panels = {
        "Loss": ["train_loss", "val_loss"],
        f"Validation {headline}": [f"val_{headline}"],
        "Learning rate": ["learning_rate"],
    }
    known = {title: [name for name in names if name in history[0]] for title, names in panels.items()}
    return chart([partial(panel, title=title, names=names) for title, names in known.items() if names])


def _examples(job: Job, predicted: Predicted) -> dict[str, list[dict[str, Any]]]:
    """Of equal scores, the best are those that the prior missed, and the worst those that it got."""
    examples, outputs, merits, prior = predicted
    files = file_numbers(examples)
    counted, rng = np.flatnonzero(~np.isnan(merits)), np.random.default_rng(0)
    rising = counted[np.lexsort((rng.random(len(counted)), -prior[counted], merits[counted]))]
    picture = ImageFeatures(size=THUMBNAIL, fit=job.features.fit)

    def shown(order: Indices) -> list[dict[str, Any]]:
        rows = order[np.sort(np.unique(files[order], return_index=True)[1])[:SHOWN]]  # One for each file.
        chosen = examples.take(rows)
        return [
            example
            | {"output": ", ".join(outputs[row]) if job.lists else outputs[row], "merit": merits[row]}
            | {"references": Counter(example["references"]).most_common(SHOWN_REFERENCES), "thumbnail": thumbnail}
            for row, example, thumbnail in zip(rows, chosen.to_pylist(), thumbnails(chosen, picture), strict=True)
        ]

    return {"Best": shown(rising[::-1]), "Worst": shown(rising), "Random": shown(rng.permutation(counted))}
