"""Charts for pages. Their labels stay text."""

import warnings
from collections.abc import Callable, Sequence
from io import BytesIO
from math import ceil
from typing import TYPE_CHECKING, Any

from vqa_ray.pages import data_url

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLUE, ORANGE, GREY = "#1f77b4", "#e8730c", "#b4b4b4"
COLUMNS = 3
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "legend.frameon": False,
}

Panel = Callable[["Axes"], None]


def chart(panels: Sequence[Panel], height: float = 2.7, share_y: bool = False) -> str:
    """A data URL of the `panels`, in rows as wide as the page."""
    from matplotlib import rc_context, style  # Half a second, which only a report should cost.
    from matplotlib.figure import Figure

    rows = ceil(len(panels) / COLUMNS)
    with style.context("default"), rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|constrained_layout")  # The browser has its own fonts.
        figure = Figure(figsize=(10, height * rows), layout="constrained")
        for place, panel in enumerate(panels, 1):
            shared = figure.axes[0] if share_y and figure.axes else None
            panel(figure.add_subplot(rows, ceil(len(panels) / rows), place, sharey=shared))
        figure.savefig(file := BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return data_url("image/svg+xml", file.getvalue())


def by_epoch(axes: Axes, values: Sequence[float], **style: Any) -> None:
    axes.plot(range(1, len(values) + 1), values, marker="." if len(values) < 30 else "", **style)
    axes.set_xlabel("epoch")
    axes.locator_params("x", integer=True, min_n_ticks=1)


def label(text: str, most: int = 40) -> str:
    """Short enough for an axis, and with nothing that XML cannot hold."""
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= most else f"…{text[1 - most :]}"
