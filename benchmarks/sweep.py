"""`vqa-ray tune` beside one `vqa-ray run` after another, on a grid of a caption job, with the features stored."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import yaml

from vqa_ray.evaluation.intervals import interval, resampled
from vqa_ray.evaluation.scores import features_of, file_numbers
from vqa_ray.features.dataset import Dataset
from vqa_ray.pipeline.models import open_model
from vqa_ray.sweeps.space import load_sweep
from vqa_ray.workspace import Workspace

Result = dict[str, Any]

FEW, MANY = 10, 110
TRIVIAL = {"train.epochs": 1, "train.captions_per_video": 1, "decode.method": "greedy"}


def timed(workspace: Workspace, *arguments: object) -> tuple[Result, float]:
    command = [sys.executable, "-m", "vqa_ray", *map(str, arguments), "--workspace", str(workspace.root), "--json"]
    start = time.perf_counter()
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return result, time.perf_counter() - start


def saved(tree: Result, path: Path) -> Path:
    path.write_text(yaml.safe_dump(tree))
    return path


def draws(model: str, workspace: Workspace) -> np.ndarray:
    bundle = open_model(model, workspace)[1]
    val, task = Dataset.read(bundle.job, workspace).split("val"), bundle.task
    statistics = task.scorer(val).statistics(task.scored(bundle.model, val, features_of(bundle, val, workspace)))
    return resampled(task.scorer(val), statistics, file_numbers(val))[task.headline]


def overhead(job: Path, workspace: Workspace) -> None:
    """From two sweeps of trials that do next to nothing, whose difference leaves out what a sweep costs once."""
    walls = []
    for count in FEW, MANY:
        rates = {"train.learning_rate": [0.001 + trial / 1e6 for trial in range(count)]}
        result, wall = timed(workspace, "tune", job, saved(TRIVIAL | rates, workspace.root / f"trivial-{count}.yaml"))
        walls.append(wall)
    each = (walls[1] - walls[0]) / (MANY - FEW)
    own = np.median([row["seconds"] for row in result["ranking"]])
    print(f"a trivial trial adds {each:.2f} s of wall time, and spends {own:.1f} s in its actor", flush=True)
    print(f"a sweep costs {walls[0] - FEW * each:.0f} s once", flush=True)


def compare(arguments: argparse.Namespace, jobs: dict[str, Path], workspace: Workspace) -> None:
    swept, ours = timed(workspace, "tune", arguments.job, arguments.space, *arguments.overrides)
    print(f"tune: {ours:.0f} s, {swept['states']}", flush=True)
    runs = {name: timed(workspace, "run", job, "promote=false") for name, job in jobs.items()}
    theirs = sum(wall for _, wall in runs.values())
    print(f"{len(runs)} runs: {theirs:.0f} s; ratio {theirs / ours:.2f}")

    scores = {name: result["metrics"]["val"][swept["score"]] for name, (result, _) in runs.items()}
    ranked, winner = sorted(scores, key=scores.__getitem__, reverse=True), swept["ranking"][0]["name"]
    gap = interval(draws(swept["model"], workspace) - draws(runs[ranked[0]][0]["model"], workspace))
    print(f"the runs' best: {ranked[0]}, {scores[ranked[0]]:.3f}; their worst: {scores[ranked[-1]]:.3f}")
    print(f"the sweep's: {winner}, {swept['best_score']:.3f}, which is number {ranked.index(winner) + 1} of the runs")
    print("the difference is from {:+.3f} to {:+.3f}".format(*gap))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job")
    parser.add_argument("space")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--workspace", default="workspace", help="only its features are used, and added to")
    parser.add_argument("--overhead-only", action="store_true")
    arguments = parser.parse_args()
    sweep, store = load_sweep(arguments.job, arguments.space, arguments.overrides), Workspace.at(arguments.workspace)
    with TemporaryDirectory() as folder:
        jobs = {
            setting.name: saved(job.model_dump(mode="json"), Path(folder, f"{number}.yaml"))
            for number, (setting, job) in enumerate(zip(sweep.stages[0].planned(), sweep.jobs, strict=True))
        }
        for job in {job.preparation: path for job, path in zip(sweep.jobs, jobs.values(), strict=True)}.values():
            timed(store, "extract", job)
        workspace = Workspace.at(folder)
        workspace.features.symlink_to(store.features)
        overhead(next(iter(jobs.values())), workspace)
        if not arguments.overhead_only:
            compare(arguments, jobs, workspace)


if __name__ == "__main__":
    main()
