"""A sweep's report: one HTML page that loads nothing, and its tables."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import yaml

from vqa_ray.evaluation.charts import BLUE, GREY, ORANGE, Panel, by_epoch, chart, label
from vqa_ray.pages import data_url, render
from vqa_ray.sweeps.axes import Axis, Range, ends
from vqa_ray.sweeps.board import Board
from vqa_ray.sweeps.ranking import Row
from vqa_ray.sweeps.space import Sweep
from vqa_ray.sweeps.stage import as_overrides, spelt
from vqa_ray.sweeps.tables import as_csv, as_latex, as_markdown

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DRAWN_CURVES = 200


def sweep_report(sweep: Sweep, boards: Sequence[Board], result: dict[str, Any]) -> dict[str, bytes]:
    """Its files, by name."""
    rows, score = result["ranking"], result["score"]
    writers = {"ablation.csv": as_csv, "ablation.md": as_markdown, "ablation.tex": as_latex}
    writers = writers if sweep.is_ablation else {"ranking.csv": as_csv}
    tables = {name: write(rows, score) for name, write in writers.items()}
    page = render(
        Path(__file__).with_name("report.html.j2"),
        title=f"{sweep.name}: {'an ablation' if sweep.is_ablation else 'a sweep'} of {sweep.jobs[0].name}",
        result=result,
        best=as_overrides(result["best"]),
        stages=[_stage(board, [row for row in rows if row["stage"] == board.stage.name], score) for board in boards],
        tables={name: data_url("text/plain;charset=utf-8", content) for name, content in tables.items()},
        settings=sweep.shared,
        spelt=spelt,
    )
    return {"report.html": page.encode()} | tables | ({} if sweep.is_ablation else {"best.yaml": _best_job(boards[-1])})


def effects(key: str, axis: Axis, rows: Sequence[Row]) -> dict[str, list[float]]:
    """The scores of the settings that have each of the values that `axis` lists."""
    scores = defaultdict(list)
    for row in rows:
        scores[spelt(row["values"][key])].append(row["score"])
    return {} if isinstance(axis, Range) else {text: scores[text] for text in map(spelt, axis) if text in scores}


def _best_job(board: Board) -> bytes:
    return yaml.safe_dump(board.winning_trial.job.model_dump(mode="json"), sort_keys=False, allow_unicode=True).encode()


def _stage(board: Board, rows: list[Row], score: str) -> dict[str, Any]:
    stage, scored = board.stage, [row for row in rows if row["score"] is not None]
    axes = {key: axis for key, axis in stage.axes.items() if len(ends(axis)) > 1} or stage.axes
    panels: list[Panel] = [partial(_effect, key=key, axis=axis, rows=scored) for key, axis in axes.items()]
    if stage.variants:
        panels = [partial(_differences, rows=rows)]
    trained = any(outcome.curve for entry in board.entries for outcome in entry.outcomes.values())
    curves = [partial(_curves, board=board, score=score)] * trained
    together = len(panels) == 1
    return {
        "stage": stage,
        "varied": list(axes),
        "rows": rows,
        "effects": chart([*panels, *curves] if together else panels, 3.2 if together else 2.5, share_y=not together),
        "curves": None if together or not curves else chart(curves, 3.2),
        "means": {key: means for key, axis in axes.items() if (means := effects(key, axis, scored))},
    }


def _effect(axes: Axes, key: str, axis: Axis, rows: Sequence[Row]) -> None:
    by_value = effects(key, axis, rows)
    places = [[*by_value].index(spelt(value)) if by_value else value for value in (row["values"][key] for row in rows)]
    for place, row in reversed([*zip(places, rows, strict=True)]):
        colour = ORANGE if row["rank"] == 1 else BLUE if row["state"] == "finished" else GREY
        if len(by_value) == len(rows):
            axes.vlines(place, *row["interval"], color=colour, alpha=0.35, linewidth=3)
        axes.plot(place, row["score"], "o", color=colour, markersize=5, alpha=1 if row["rank"] == 1 else 0.7)
    if by_value:
        long = sum(map(len, by_value)) > 36
        axes.set_xticks(range(len(by_value)), [label(text, 24) for text in by_value], rotation=30 * long)
        axes.set_xlim(-0.5, len(by_value) - 0.5)
        axes.plot([fmean(scores) for scores in by_value.values()], color="black", linewidth=1, marker="_", zorder=1)
    elif isinstance(axis, Range) and axis.log:
        axes.set_xscale("log")
        axes.set_xticks(ticks := [axis.low, axis.rounded((axis.low * axis.high) ** 0.5), axis.high], map(spelt, ticks))
        axes.minorticks_off()
    elif isinstance(axis, Range):
        axes.locator_params("x", integer=axis.whole)
    axes.set_title(key)


def _differences(axes: Axes, rows: Sequence[Row]) -> None:
    for place, row in enumerate(rows):
        if row["difference_interval"]:
            axes.hlines(place, *row["difference_interval"], color=BLUE, alpha=0.35, linewidth=3)
        if row["difference_interval"] or not place:
            axes.plot(row["difference"] or 0, place, "o", color=ORANGE if row["rank"] == 1 else BLUE)
    axes.axvline(0, color=GREY, linestyle=":", zorder=0)
    axes.set_yticks(range(len(rows)), [label(row["name"]) for row in rows])
    axes.set(ylim=(len(rows) - 0.5, -0.5), title="Difference from the first, with its 95% interval")


def _curves(axes: Axes, board: Board, score: str) -> None:
    winner = board.winner
    for entry in reversed(board.ranked[:DRAWN_CURVES]):
        won = entry is winner
        for outcome in entry.outcomes.values():
            if outcome.curve:
                colour = ORANGE if won else BLUE if outcome.state == "finished" else GREY
                by_epoch(axes, outcome.curve.scores, color=colour, alpha=1 if won else 0.5, linewidth=1 + won / 2)
    axes.set_title(f"Validation {score} of each trial")
