"""A 2-D map of files by multidimensional scaling of their matches with the tags."""

import warnings
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow.compute as pc
import torch
from matplotlib.figure import Figure as Canvas
from numpy.typing import NDArray
from sklearn.manifold import MDS
from sklearn.metrics import euclidean_distances
from torch import Tensor

from vqa_ray.features.index import Index
from vqa_ray.features.inputs import Indices
from vqa_ray.features.thumbnails import thumbnails
from vqa_ray.pages import render
from vqa_ray.tasks.tags.moments import Floats
from vqa_ray.tasks.tags.space import Space
from vqa_ray.tasks.task import Figure

if TYPE_CHECKING:
    from vqa_ray.tasks.tags.task import TagsTask

COLOURS = "#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#bcbd22", "#17becf", "#111111"
GREY = "#c9c9c9"
NEAREST = 25
"""A file takes the colour of a tag that is among its nearest so many."""


def draw_map(task: TagsTask, model: Space, index: Index) -> Figure:
    assert task.choice
    settings = task.job.map
    # In the order of their content, so that the sample does not follow the layout of the store.
    ordered = pc.sort_indices(index.items, [("media_key", "ascending"), ("media", "ascending")]).to_numpy().astype(int)
    rows = np.random.default_rng(settings.seed).permutation(ordered)[: settings.items]
    items, points = index.items.take(rows), index.points[rows]
    matches = model.matches(points, model.tags).cpu()
    least = matches.topk(max(1, min(NEAREST, len(task.terms) // 4))).values[:, -1:] - 1e-6

    tags = list(dict.fromkeys(settings.tags)) or [task.terms[tag] for tag in _covering(matches >= least)]
    texts = task.texts(model, tags, task.choice.grounding)
    chosen = model.matches(points, texts).cpu().masked_fill(~texts.any(1).cpu(), -torch.inf)
    colours = torch.where((chosen >= least).any(1), chosen.argmax(1), -1).numpy()
    places = _places(matches.double().numpy(), settings.seed)

    counts = dict(zip(tags, np.bincount(colours + 1, minlength=len(tags) + 1)[1:].tolist(), strict=True))
    legend = [(f"{tag} ({count})", colour) for (tag, count), colour in zip(counts.items(), COLOURS, strict=False)]
    legend.append((f"none of these ({(colours < 0).sum()})", GREY))
    title = f"Map of {len(rows):,}" + (f" of {len(index.items):,}" if len(rows) < len(index.items) else "") + " files"

    def html() -> str:
        shades, names = [legend[colour][1] for colour in colours], items["media"].to_pylist()
        dots = zip(places.tolist(), shades, names, task.first_tags(model, points), thumbnails(items), strict=True)
        return render(Path(__file__).with_name("map.html.j2"), dots=dots, legend=legend, grey=GREY)

    return Figure(
        "map", title, partial(_picture, title, places, colours, legend), html, {"items": len(rows), "tags": counts}
    )


def _covering(near: Tensor) -> list[int]:
    """Tags that between them are `near` [files, tags] many files."""
    tags: list[int] = []
    while len(tags) < len(COLOURS) and near.any():
        tags.append(int(near.sum(0).argmax()))
        near = near[~near[:, tags[-1]]]
    return tags


def _places(matches: Floats, seed: int) -> Floats:
    """[files, 2] from 0 to 1, at one scale in both directions."""
    distances = euclidean_distances(matches)
    if not distances.max() > 1e-6:
        return np.full((len(matches), 2), 0.5)
    places = MDS(metric="precomputed", init="classical_mds", n_init=1, random_state=seed).fit_transform(distances)
    return (places - (places.max(0) + places.min(0)) / 2) / np.ptp(places, axis=0).max() + 0.5


def _picture(title: str, places: NDArray[np.float64], colours: Indices, legend: list[tuple[str, str]]) -> bytes:
    canvas = Canvas(figsize=(10, 8), dpi=120, layout="constrained")
    axes, (x, y) = canvas.subplots(), places.T
    series = [
        axes.scatter(x[colours == place], y[colours == place], 26, legend[place][1], lw=0, zorder=2 + (place >= 0))
        for place in [*range(len(legend) - 1), -1]
    ]
    axes.set(title=title, aspect="equal", xlim=(-0.03, 1.03), ylim=(1.03, -0.03))
    axes.set_axis_off()
    for label in canvas.legend(series, [text for text, _ in legend], loc="outside right center").get_texts():
        label.set_parse_math(False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # One for each Chinese character, which the page does show.
        canvas.savefig(file := BytesIO(), format="png")
    return file.getvalue()
