"""Results as a person reads them. Captions and file names are printed as text, never as markup."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from rich import box
from rich.console import Console
from rich.filesize import decimal
from rich.table import Table

from vqa_ray.errors import some
from vqa_ray.sweeps.stage import as_overrides

Result = dict[str, Any]

LISTED_FAILURES = 10
LISTED_SCORES = 20
LISTED_SETTINGS = 10

console = Console(markup=False, highlight=False, emoji=False)
if not console.is_terminal:  # A log has no right edge.
    console.width = 200


def features(result: Result) -> None:
    _line(f"features: {_counts(result['features'])}")
    _examples(result)
    _failures(result["failures"])


def check(result: Result) -> None:
    for file, columns in result["columns"].items():
        read = (f"{role} from {', '.join(map(repr, names))}" for role, names in columns.items())
        _line(f"read {file}: {'; '.join(read)}")
    if first := result["first_examples"]:
        _table(list(first[0]), ([_brief(value) for value in example.values()] for example in first))
    _examples(result)
    _line(f"files: {_counts(result['files'])}")
    if "commonest_answers" in result:
        commonest = ", ".join(f"{answer!r} {count}" for answer, count in result["commonest_answers"].items())
        _line(f"answers: {result['distinct_answers']} distinct; the commonest are {commonest}")
    _line(f"missing: {len(result['missing'])}")
    _failures(result["failures"])
    for name, found in (
        ("duplicates", [" = ".join(names) for names in result["duplicates"]]),
        ("unused", result["unused"]),
    ):
        _line(f"{name}: {len(found)}" + f" ({some(found)})" * bool(found))
    for name, counts in result["features"].items():
        _line(f"{name.replace('_', ' ')} features: {_counts(counts)}")


def _brief(value: str | list[str]) -> str:
    return value if isinstance(value, str) else some(map(repr, value), 2)


def copied(result: Result) -> None:
    _line(f"wrote {result['out']}; edit it, and give its path in place of the name")


def scores(result: Result) -> None:
    earlier = " (finished earlier; --force trains afresh)" if result.get("finished_earlier") else ""
    _line(f"model: {result['model']}{earlier}")
    features(result)
    if result["metrics"]:
        _metrics(result)
    if "training" in result:
        found = {name: value for name, value in result["training"].items() if not isinstance(value, list)}
        _line(f"training: {', '.join(f'{name}={_short(value)}' for name, value in found.items())}")
        _line(f"report: {result['report']}")
    if any(found["changed"] for found in (result.get("masks") or {}).values()):
        _drops(result["masks"])
    _promotion(result)


def plan(result: Result) -> None:
    _table(
        ["stage", "kind", "settings", "seeds", "stops early", "keys"],
        (
            [_short(stage[name]) for name in ("stage", "kind", "settings", "seeds", "stop_early", "keys")]
            for stage in result["stages"]
        ),
    )
    _line(f"trials: {result['trials']}")


def sweep(result: Result) -> None:
    earlier = " (finished earlier; --force trains afresh)" if result["finished_earlier"] else ""
    features(result)
    for stage, rows in groupby(result["ranking"], itemgetter("stage")):
        _ranking(stage, list(rows), result["score"], ablation=not result["winner"])
    _line(f"trials: {_counts({state: count for state, count in result['states'].items() if count})}{earlier}")
    if result["winner"]:
        _line(f"best: {as_overrides(result['best'])}")
        if (runner_up := result["runner_up"]) and runner_up["difference_interval"]:
            doubt = ", with one seed; sweep.seeds=3 tests that" * (runner_up["seeds"] == 1)
            verdict = "within noise of {}" if result["within_noise"] else "ahead of {}" + doubt
            _line(f"it is {verdict.format(runner_up['name'])}")
        _line(f"model: {result['model']}")
        _metrics(result)
    _line(f"report: {result['report']}")
    for table in result["tables"]:
        _line(f"table: {table}")
    if result["winner"]:
        _line(f"the winner's job: {result['winner']['job']}")
        _promotion(result)


def _ranking(stage: str, rows: list[Result], score: str, ablation: bool) -> None:
    def cells(row: Result) -> list[str]:
        mean = "" if row["score"] is None else f"{row['score']:.3f}" + (f" ± {s:.3f}" if (s := row["spread"]) else "")
        gap = "" if row["difference"] is None else f"{row['difference']:+.3f} ({_range(row['difference_interval'])})"
        return [str(row["rank"]), row["name"], mean, gap, row["state"]]

    shown = rows if ablation else rows[:LISTED_SETTINGS]
    _table(["", stage, f"val {score}", f"against the {'first' if ablation else 'best'}", ""], map(cells, shown))
    if len(shown) < len(rows):
        _line(f"and {len(rows) - len(shown)} more, which the report lists")


def ui(result: Result) -> None:
    _line(f"MLflow is starting at {result['url']}; Ctrl-C stops it")


def _promotion(result: Result) -> None:
    if result.get("finished_earlier"):
        _line(f"champion: {result['champion'] or 'none'}")
    elif promotion := result.get("promotion"):
        _line(f"{'promoted to champion' if promotion['promoted'] else 'not promoted'}: {promotion['reason']}")
        if not promotion["promoted"]:
            _line(f"to promote it: {promotion['command']}")


def _metrics(result: Result) -> None:
    *_, last = splits = result["metrics"]
    _table(
        ["", *splits, "95% interval", "prior", "shuffled media"],
        (
            [
                name,
                *(f"{metrics[name]:.3f}" if name in metrics else "" for metrics in splits.values()),
                _range(result["intervals"][last][name]),
                *(f"{control[name]:.3f}" for control in result["controls"].values()),
            ]
            for name in _shown(splits[last])
        ),
    )
    if not result["beats_controls"]:
        _line(f"warning: on {next(iter(splits))}, this model is not clearly better than one that ignores the media")


def _shown(metrics: Result) -> list[str]:
    """VQA's 65 question types and COCO's 80 categories are left to `--json`."""
    return [name for name in metrics if "/" not in name or len(metrics) <= LISTED_SCORES]


def _drops(masks: Result) -> None:
    names = "drop", "random_drop", "excess_drop"
    rows = []
    for mask, found in masks.items():
        drops = (f"{found[name]:.3f} ({_range(found['intervals'][name])})" for name in names)
        rows.append([mask, str(found["changed"]), *([f"{found['accuracy']:.3f}", *drops] if found["changed"] else [])])
    _table(["mask", "questions changed", "accuracy", "drop", "with random words", "difference"], rows)


def wrote(result: Result) -> None:
    _line(f"wrote {result['out']}: {_counts({name: n for name, n in result.items() if isinstance(n, int)})}")


def predictions(result: Result) -> None:
    _line(f"model: {result['model']}")
    if "out" in result:
        _line(f"wrote {result['out']}: {_counts(result.get('files') or result['rows'])}")
        if result["earlier_out"]:
            _line(f"the earlier file held other predictions, and is kept as {result['earlier_out']}")
    else:
        for prediction in result["predictions"]:
            media, best, *_ = prediction.values()
            ranked = [f"{each['answer']} ({each['confidence']:.2f})" for each in prediction.get("answers", [])]
            _line(f"{media}: {' | '.join(ranked or prediction.get('captions', [_short(best)]))}")
    _failures(result["failures"])


def found(result: Result) -> None:
    _line(f"model: {result['model']}")
    for item in result["results"]:
        _line(f"{item['score']:.3f}  {item['path']}")
    _failures(result["failures"])


def written(result: Result) -> None:
    _line(f"model: {result['model']}")
    wrote(result)
    _failures(result["failures"])


def scored(result: Result) -> None:
    _examples(result)
    _table(
        ["", "score", "95% interval"],
        (
            [name, f"{result['metrics'][name]:.5f}", _range(result["intervals"][name])]
            for name in _shown(result["metrics"])
        ),
    )


def models(result: Result) -> None:
    if not result["models"]:
        _line("no models are registered")
        return
    _table(
        ["model", "task", "aliases", "scores", ""],
        (
            [
                version["model"],
                version["task"],
                ", ".join(version["aliases"]) + " (pinned)" * version["pinned"],
                ", ".join(f"{name} {value:.3f}" for name, value in sorted(version["scores"].items(), reverse=True)),
                "not clearly above its controls" if version["beats_controls"] is False else "",
            ]
            for version in result["models"]
        ),
    )


def stores(result: Result) -> None:
    def cells(held: Result) -> list[str]:
        recipe = held["recipe"]
        settings = {key: recipe[key] for key in ("frames", "size", "grid", "pooling") if key in recipe}
        counts = (f"{held[name]:,}" for name in ("inputs", "files", "small_files"))
        return [held["encoder"], as_overrides(settings), *counts, decimal(held["bytes"]), held["fingerprint"]]

    found = result["stores"]
    if found:
        _table(["encoder", "", "inputs", "files", "small", "size", "fingerprint"], map(cells, found))
    total = f"{decimal(sum(held['bytes'] for held in found))} in {sum(held['files'] for held in found):,} files"
    if "removed" in result:
        _line(f"removed {total}" if result["removed"] else f"{total} would go; to remove them, add --yes")
    else:
        _line(total + (f" (before: {result['files_before']:,})" if "files_before" in result else ""))


def promoted(result: Result) -> None:
    _line(f"{result['model']} is the champion{', pinned' * result['pinned']} (before: {result['previous'] or 'none'})")


def serving(result: Result) -> None:
    for task, model in result["models"].items():
        _line(f"POST {result['url']}/{task}  {model}")
    for problem in result["problems"]:
        _line(f"warning: {problem}")
    _line(f"try it at {result['url']}/ and see the API at {result['url']}/docs")
    _line("Ctrl-C stops the server")


def demo(result: Result) -> None:
    for task in result["tasks"].values():
        _line("")
        scores(task["run"])
        _table(list(task["samples"][0]), (list(map(_short, sample.values())) for sample in task["samples"]))
    for purpose, commands in result["next"].items():
        _line("")
        _line(f"{purpose}:")
        for command in commands:
            _line(f"  {command}")


def _examples(result: Result) -> None:
    _line(f"examples: {_counts({name: count for name, count in result['examples'].items() if count})}")


def _short(value: object) -> str:
    return ", ".join(value) if isinstance(value, list) else f"{value:.3g}" if isinstance(value, float) else str(value)


def _range(interval: Sequence[float]) -> str:
    return "{:.3f} to {:.3f}".format(*interval)


def _failures(failures: Sequence[Result]) -> None:
    for failure in failures[:LISTED_FAILURES]:
        _line(f"failed: {failure['media']}: {failure['reason']}")
    if len(failures) > LISTED_FAILURES:
        _line(f"and {len(failures) - LISTED_FAILURES} more, which --json lists")


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in counts.items())


def _line(text: str) -> None:
    console.print(_printable(text), soft_wrap=True)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(*header, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*map(_printable, row))
    for column in table.columns:
        column.overflow = "fold"
    console.print(table)


def _printable(text: str) -> str:
    """With control characters spelt out, so that a file's name cannot drive the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
