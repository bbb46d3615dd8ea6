"""Whether a new version is better than the champion."""

from collections.abc import Callable
from typing import NamedTuple

import pyarrow.compute as pc

from vqa_ray.evaluation.scores import headline_score
from vqa_ray.features.dataset import Dataset, among
from vqa_ray.features.stream import Streams
from vqa_ray.training.bundle import Bundle
from vqa_ray.workspace import Workspace


class Verdict(NamedTuple):
    promoted: bool
    reason: str


def contest(
    challenger: Bundle,
    champion: Bundle,
    dataset: Dataset,
    workspace: Workspace,
    extract: Callable[[Dataset, Streams], Dataset],
) -> Verdict:
    """Scores both on the challenger's validation media, less any that the champion trained on.

    The champion's recorded score is of no use here: the validation split grows with the labels.
    """
    if champion.job.task != challenger.job.task:
        return Verdict(False, f"the champion is a {champion.job.task} model; give this job its own name=…")
    if champion.job.chooses != challenger.job.chooses:
        return Verdict(False, "only one of it and the champion is given choices; give this job its own name=…")
    if challenger.job.train.with_validation:
        return Verdict(False, "it trained on the validation media, so no fair comparison exists")
    if champion.media_keys().isdisjoint(challenger.media_keys()):
        return Verdict(False, "the data shares no media with the champion's; give this job its own name=…")
    unseen = dataset.examples.filter((pc.field("split") == "val") & ~among("media_key", champion.media_keys("train")))
    if not len(unseen):
        return Verdict(False, "the champion trained on all of the validation media, so no fair comparison exists")
    examples = extract(Dataset(unseen), champion.streams).examples
    if not len(examples):
        return Verdict(False, "the champion's decoder can read none of the validation media")
    ours, theirs = (headline_score(bundle, examples, workspace) for bundle in (challenger, champion))
    lacking = champion.index.lacks(challenger.index) if champion.index and challenger.index else 0
    return Verdict(
        ours > theirs or (ours == theirs and lacking > 0),
        f"{challenger.task.headline} {ours:.3f} against the champion's {theirs:.3f} "
        f"on {len(examples)} validation examples"
        + (f"; {lacking} of these files are new or have moved since the champion's index" if lacking else ""),
    )
