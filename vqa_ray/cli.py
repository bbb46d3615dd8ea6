"""The command line. Each command parses, calls one function and prints.

Commands import what they call, so that `--help` and a wrong key answer before torch and Ray load.
"""

import atexit
import gc
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated, Literal, cast, get_args

import typer

from vqa_ray import __version__, completion, display
from vqa_ray.config import Mask, Split
from vqa_ray.display import Result
from vqa_ray.errors import UserError, nearest, one_line
from vqa_ray.recipes import JOBS, SPACES, load_job, parse_labels
from vqa_ray.serving.settings import parse_settings
from vqa_ray.storage import Place, lasting, place
from vqa_ray.sweeps.space import load_sweep
from vqa_ray.workspace import Workspace

app = typer.Typer(
    help="From raw videos and images to trained, compared and served vision-language models, on Ray.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

JOB = typer.Argument(
    metavar="JOB", help="A job's name (caption, vqa, tags, …) or a YAML file.", autocompletion=completion.jobs
)
JobArgument = Annotated[str, JOB]
Model = Annotated[str, typer.Argument(metavar="MODEL", help="name (its champion), name@alias or name/3.")]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Such as train.epochs=5.", autocompletion=completion.keys),
]
Where = Annotated[
    str,
    typer.Option(
        "--workspace", envvar="VQA_RAY_WORKSPACE", metavar="FOLDER", help="Or s3://…. Holds features, runs and models."
    ),
]
Unused = Annotated[str, typer.Option("--workspace", hidden=True)]
"""So that a script can give every command the same options."""
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object; progress goes to standard error.")]

Attributes = Annotated[
    str | None, typer.Option(metavar="FILE", help="A term on each line, or GQA's JSON. By default, GQA's programs.")
]
Within = Annotated[
    list[str] | None,
    typer.Option("--in", metavar="FOLDER", help="Images and videos to use in place of the model's own; one each."),
]
Replace = Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")]


@contextmanager
def reporting(as_json: bool, show: Callable[[Result], None]) -> Iterator[Callable[[Result], None]]:
    """Gives a function that prints a result, and turns an error that the user can mend into one line."""
    stdout = sys.stdout

    def report(result: Result) -> None:
        with redirect_stdout(stdout):
            print(json.dumps(result), flush=True) if as_json else show(result)

    try:
        with redirect_stdout(sys.stderr):  # Whatever a library prints is no part of the result.
            yield report
    except (UserError, OSError) as error:
        message = one_line(error)
        if as_json:
            report({"error": message} | getattr(error, "details", {}))
        print(f"error: {message}", file=sys.stderr)
        raise typer.Exit(1) from None


def _places(paths: list[str] | None) -> list[Place]:
    return list(map(place, paths or []))


def _out(path: str) -> Place:
    return lasting(place(path), "--out")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"vqa-ray {__version__}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")


@app.command()
def demo(
    workspace: Annotated[str, typer.Option(metavar="FOLDER", help="The demo's own workspace.")] = "demo-workspace",
    as_json: AsJson = False,
) -> None:
    """Run the whole chain on data that it draws itself."""
    with reporting(as_json, display.demo) as report:
        from vqa_ray.pipeline.demo import run_demo

        report(run_demo(Workspace.at(workspace)))


@app.command()
def check(
    job: JobArgument, overrides: Overrides = None, workspace: Where = "workspace", as_json: AsJson = False
) -> None:
    """Show a job's data, its splits, and what is left to encode."""
    with reporting(as_json, display.check) as report:
        loaded = load_job(job, overrides or [])
        from vqa_ray.pipeline.check import check_job

        result = check_job(loaded, Workspace.at(workspace))
        error = result.pop("error", None)
        if not (error and as_json):
            report(result)
        if error:
            raise UserError(error, **result)


@app.command()
def run(
    job: Annotated[str | None, JOB] = None,
    overrides: Overrides = None,
    force: Annotated[bool, typer.Option("--force", help="Train afresh, though this run has been made.")] = False,
    resume: Annotated[
        str | None, typer.Option(metavar="RUN", help="Go on with this run, from the job and data that it saved.")
    ] = None,
    workspace: Where = "workspace",
    as_json: AsJson = False,
) -> None:
    """Extract what is missing, train, evaluate and register."""
    with reporting(as_json, display.scores) as report:
        if resume:
            if force:
                raise UserError("--resume goes on with a run and --force starts it afresh; give one")
            from vqa_ray.pipeline.run import resume_run

            return report(resume_run(resume, [*filter(None, [job]), *(overrides or [])], Workspace.at(workspace)))
        if not job:
            raise UserError("name a job, or a run to --resume")
        loaded = load_job(job, overrides or [])
        from vqa_ray.pipeline.run import run_job

        return report(run_job(loaded, Workspace.at(workspace), force))


@app.command()
def extract(
    job: JobArgument, overrides: Overrides = None, workspace: Where = "workspace", as_json: AsJson = False
) -> None:
    """Encode a job's media into the feature store."""
    with reporting(as_json, display.features) as report:
        loaded = load_job(job, overrides or [])
        from vqa_ray.pipeline.extract_job import extract_job

        report(extract_job(loaded, Workspace.at(workspace)))


@app.command()
def tune(
    job: JobArgument,
    space: Annotated[
        str,
        typer.Argument(
            metavar="SPACE",
            help="A space's name (heads, study, caption, …) or a YAML file.",
            autocompletion=completion.spaces,
        ),
    ],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KEY=VALUE]...", help="Of the job, or such as sweep.seeds=3.", autocompletion=completion.keys
        ),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only check the trials and count them.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Train afresh, though this sweep has been made.")] = False,
    workspace: Where = "workspace",
    as_json: AsJson = False,
) -> None:
    """Try a space of settings; test and register the best."""
    with reporting(as_json, display.plan if dry_run else display.sweep) as report:
        sweep = load_sweep(job, space, overrides or [], needs_data=not dry_run)
        if dry_run:
            return report(sweep.plan)
        from vqa_ray.pipeline.sweep import run_sweep

        return report(run_sweep(sweep, Workspace.at(workspace), force))


@app.command()
def copy(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="A job's name, or a space's.", autocompletion=completion.recipes)
    ],
    out: Annotated[str | None, typer.Argument(metavar="[FILE]", help="Or a folder. By default, NAME.yaml.")] = None,
    space: Annotated[bool, typer.Option("--space", help="Of a job and a space with one name, the space.")] = False,
    force: Replace = False,
    workspace: Unused = "",
    as_json: AsJson = False,
) -> None:
    """Copy a shipped job or space out, to edit it."""
    with reporting(as_json, display.copied) as report:
        kind = SPACES if space or (name in SPACES.shipped and name not in JOBS.shipped) else JOBS
        report(kind.copy(name, place(out) if out else None, force))


@app.command()
def evaluate(
    model: Model,
    overrides: Overrides = None,
    mask: Annotated[
        list[str] | None,
        typer.Option(
            metavar="attributes|relations", help="Also report the drop under this mask. Give it once for each."
        ),
    ] = None,
    attributes: Attributes = None,
    workspace: Where = "workspace",
    as_json: AsJson = False,
) -> None:
    """Score a model on its held-out splits, or on other data."""
    with reporting(as_json, display.scores) as report:
        if wrong := next((name for name in mask or [] if name not in get_args(Mask)), None):
            raise UserError(f"--mask: unknown mask {wrong}; {nearest(wrong, get_args(Mask))}")
        from vqa_ray.pipeline.evaluate import evaluate_model

        masks = cast(list[Mask], mask or [])
        report(
            evaluate_model(
                model, overrides or [], Workspace.at(workspace), masks, place(attributes) if attributes else None
            )
        )


@app.command()
def predict(
    model: Model,
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="PATH... [KEY=VALUE]...", help="Images, videos or folders; then, say, decode.n_best=3."),
    ] = None,
    question: Annotated[str | None, typer.Option(metavar="TEXT", help="What to ask a VQA model.")] = None,
    choice: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="An answer to choose from; one each.")
    ] = None,
    split: Annotated[Split | None, typer.Option(help="In place of paths, this split of the data set.")] = None,
    out: Annotated[str | None, typer.Option(metavar="FILE", help="A .parquet, .jsonl, .csv or .json file.")] = None,
    workspace: Where = "workspace",
    as_json: AsJson = False,
) -> None:
    """Caption, tag or ask about files, or a data set's split."""
    with reporting(as_json, display.predictions) as report:
        where, file, arguments = Workspace.at(workspace), _out(out) if out else None, arguments or []
        if split:
            if question or choice or not file:
                raise UserError("--split needs --out, and takes its questions from the data")
            from vqa_ray.pipeline.predict_split import predict_split

            return report(predict_split(model, split, where, file, arguments))
        _look_ahead(model, where)
        from vqa_ray.pipeline.predict import predict_files
        from vqa_ray.training.predictor import Query

        overrides = [given for given in arguments if re.match(r"[\w.]+=[^/]*$", given) and not Path(given).exists()]
        paths = [place(given) for given in arguments if given not in overrides]
        return report(predict_files(model, paths, where, Query(question, choice), file, overrides))


@app.command()
def search(
    model: Model,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="A word, or a phrase in quotes.")],
    overrides: Overrides = None,
    within: Within = None,
    top: Annotated[int, typer.Option(min=1, help="How many files to list.")] = 10,
    workspace: Where = "workspace",
    as_json: AsJson = False,
) -> None:
    """Find the files that match a text."""
    with reporting(as_json, display.found) as report:
        if stray := next((given for given in overrides or [] if "=" not in given), None):
            raise UserError(f"{stray} is not an override; put a query of several words in quotes")
        _look_ahead(model, where := Workspace.at(workspace))
        from vqa_ray.pipeline.search import search as search_files

        report(search_files(model, text, where, top, _places(within), overrides or []))


@app.command()
def export(
    model: Model,
    out: Annotated[str, typer.Option(metavar="FILE", help="A .parquet or .csv file.")],
    overrides: Overrides = None,
    within: Within = None,
    force: Replace = False,
    workspace: Where = "workspace",
    as_json: AsJson = False,
) -> None:
    """Write the score of every tag for every file."""
    with reporting(as_json, display.written) as report:
        from vqa_ray.pipeline.search import export as export_scores

        report(export_scores(model, _out(out), Workspace.at(workspace), _places(within), overrides or [], force))


@app.command("map")
def draw(
    model: Model,
    out: Annotated[str, typer.Option(metavar="FILE", help="A .png picture, or an .html page with thumbnails.")],
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as map.tags=dog,cat.")
    ] = None,
    within: Within = None,
    force: Replace = False,
    workspace: Where = "workspace",
    as_json: AsJson = False,
) -> None:
    """Draw a 2-D map of files, coloured by tags."""
    with reporting(as_json, display.written) as report:
        from vqa_ray.pipeline.search import draw as draw_map

        report(draw_map(model, _out(out), Workspace.at(workspace), _places(within), overrides or [], force))


@app.command()
def perturb(
    questions: Annotated[str, typer.Argument(help="A GQA or VQA file of questions.")],
    mask: Annotated[Mask, typer.Option(help="Which words to mask.")],
    out: Annotated[str, typer.Option(metavar="FILE", help="The masked copy.")],
    attributes: Attributes = None,
    workspace: Unused = "",
    as_json: AsJson = False,
) -> None:
    """Mask the attributes or relations in a file of questions."""
    with reporting(as_json, display.wrote) as report:
        from vqa_ray.pipeline.perturb import perturb as perturb_file

        report(perturb_file(place(questions), mask, place(attributes) if attributes else None, _out(out)))


@app.command()
def score(
    predictions: Annotated[str, typer.Argument(help="COCO-, VQA- or GQA-style results, or what predict wrote.")],
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="KEY=VALUE...", help="data.format and data.annotations.")
    ] = None,
    workspace: Unused = "",
    as_json: AsJson = False,
) -> None:
    """Score any tool's captions, answers or tags."""
    with reporting(as_json, display.scored) as report:
        labels = parse_labels(overrides or [])
        from vqa_ray.evaluation.results import score_results

        report(score_results(place(predictions), labels))


@app.command()
def models(workspace: Where = "workspace", as_json: AsJson = False) -> None:
    """List the registered models."""
    with reporting(as_json, display.models) as report:
        from vqa_ray.tracking.registry import list_versions

        report({"models": list_versions(Workspace.at(workspace))})


@app.command()
def ui(
    port: Annotated[int, typer.Option(min=1, max=65535)] = 5000,
    host: Annotated[str, typer.Option(help="MLflow asks for no password: only a private address.")] = "127.0.0.1",
    workspace: Where = "workspace",
    as_json: AsJson = False,
) -> None:
    """Run MLflow's server and UI on the workspace, until interrupted."""
    with reporting(as_json, display.ui) as report:
        from vqa_ray.tracking.ui import serve_ui

        serve_ui(Workspace.at(workspace), host, port, report)


@app.command()
def store(
    action: Annotated[Literal["show", "compact", "remove"], typer.Argument()] = "show",
    encoder: Annotated[str | None, typer.Argument(help="Whose features to remove, or one fingerprint.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Remove them. Without it, they are only shown.")] = False,
    workspace: Where = "workspace",
    as_json: AsJson = False,
) -> None:
    """Show, merge or remove the stored features."""
    with reporting(as_json, display.stores) as report:
        if (action == "remove") != bool(encoder):
            raise UserError("store remove takes an encoder, and show and compact take none")
        from vqa_ray.features import upkeep

        where = Workspace.at(workspace)
        if encoder:
            return report(upkeep.remove(encoder, where, yes))
        return report(upkeep.compact(where) if action == "compact" else {"stores": upkeep.holdings(where)})


@app.command()
def promote(
    model: Model,
    pin: Annotated[bool, typer.Option(help="Keep later runs from replacing it.")] = True,
    workspace: Where = "workspace",
    as_json: AsJson = False,
) -> None:
    """Make a version the champion of its name."""
    with reporting(as_json, display.promoted) as report:
        from vqa_ray.pipeline.models import promote as promote_version

        report(promote_version(model, Workspace.at(workspace), pin))


@app.command()
def rollback(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A model's name.")],
    workspace: Where = "workspace",
    as_json: AsJson = False,
) -> None:
    """Restore and pin the champion before today's."""
    with reporting(as_json, display.promoted) as report:
        from vqa_ray.pipeline.models import rollback as roll_back

        report(roll_back(name, Workspace.at(workspace)))


@app.command()
def serve(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[MODEL]... [KEY=VALUE]...", help="By default, the champions; then, say, cache_mib=256."
        ),
    ] = None,
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8000,
    host: Annotated[
        str, typer.Option(help="Any but loopback needs a token in VQA_RAY_TOKEN, or --behind-proxy.")
    ] = "127.0.0.1",
    behind_proxy: Annotated[
        bool, typer.Option("--behind-proxy", help="A proxy of yours decides who may connect.")
    ] = False,
    workspace: Where = "workspace",
    as_json: AsJson = False,
) -> None:
    """Serve models over HTTP until interrupted."""
    with reporting(as_json, display.serving) as report:
        settings = parse_settings(arguments or [], Workspace.at(workspace), behind_proxy)
        from vqa_ray.serving.server import serve_until_stopped

        serve_until_stopped(settings, host, port, report)


def _look_ahead(model: str, workspace: Workspace) -> None:
    from vqa_ray.tracking.lookup import look_ahead

    look_ahead(model, workspace)


def _skip_collection() -> None:
    """It takes over a second at exit. Triton's binding would then list its objects as leaks, on C's standard error."""
    gc.freeze()
    sys.stderr.flush()
    sys.stderr = os.fdopen(os.dup(2), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Importing torch, transformers and MLflow makes a million objects for the collector to search again and again.
    gc.set_threshold(50_000)
    atexit.register(_skip_collection)
    app(prog_name="vqa-ray")
