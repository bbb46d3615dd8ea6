"""A ranking as CSV, and an ablation also as Markdown and LaTeX. Names stay text in each."""

import re
from collections.abc import Sequence
from io import BytesIO

from vqa_ray.evaluation.prediction_files import write_csv
from vqa_ray.sweeps.ranking import Row
from vqa_ray.sweeps.stage import spelt

LATEX = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    **{"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"},
}


def as_csv(rows: Sequence[Row], score: str) -> bytes:
    keys = dict.fromkeys(key for row in rows for key in row["values"])

    def cells(row: Row) -> Row:
        values = {key: spelt(value) if isinstance(value, list) else value for key, value in row["values"].items()}
        return (
            {name: row[name] for name in ("stage", "rank", "name")}
            | {key: values.get(key) for key in keys}
            | {f"val_{score}": row["score"], "spread": row["spread"]}
            | dict(zip(("low", "high"), row["interval"] or (None, None), strict=True))
            | {"difference": row["difference"]}
            | dict(zip(("difference_low", "difference_high"), row["difference_interval"] or (None, None), strict=True))
            | {name: row[name] for name in ("within_noise", "state", "seeds", "epochs", "seconds", "cause")}
        )

    write_csv(list(map(cells, rows)), file := BytesIO())
    return file.getvalue()


def as_markdown(rows: Sequence[Row], score: str) -> bytes:
    header, *body = ([re.sub(r"[!-+/:-@\[-`{-~]", r"\\\g<0>", name), *cells] for name, *cells in _summary(rows, score))
    lines = header, [":--", *["--:"] * (len(header) - 1)], *body
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines).encode()


def as_latex(rows: Sequence[Row], score: str) -> bytes:
    def line(name: str, *cells: str) -> str:
        # In braces, since a row that starts with [ or * would be read as part of the break before it.
        name, *figures = (cell.translate(str.maketrans(LATEX)) for cell in (name, *cells))
        return " & ".join([f"{{{name}}}", *(cell.replace("-", "$-$") for cell in figures)]) + r" \\"

    header, *body = (line(*cells) for cells in _summary(rows, score))
    lines = r"\begin{tabular}{lrrrrr}", r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}", ""
    return "\n".join(lines).encode()


def _summary(rows: Sequence[Row], score: str) -> list[list[str]]:
    """A header, and each variant's cells."""

    def cells(row: Row) -> list[str]:
        figures = ((row["score"], ".3f"), (row["spread"], ".3f"), (row["difference"], "+.3f"))
        interval = "{:+.3f} to {:+.3f}".format(*bounds) if (bounds := row["difference_interval"]) else ""
        shown = ("" if figure is None else format(figure, form) for figure, form in figures)
        return [" ".join(row["name"].split()), str(row["seeds"]), *shown, interval]

    return [["Variant", "Seeds", f"Mean validation {score}", "SD", "Difference", "95% interval"], *map(cells, rows)]
