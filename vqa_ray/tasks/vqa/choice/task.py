"""Multiple choice as a task: which streams it reads, and each question's own candidates."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn

from vqa_ray.datasets.examples import with_column
from vqa_ray.devices import device_of, sent
from vqa_ray.errors import UserError
from vqa_ray.features.inputs import Indices, spread
from vqa_ray.features.store import FeatureStore
from vqa_ray.features.table import Features, FeatureTable, ranges, take
from vqa_ray.tasks.task import Shapes
from vqa_ray.tasks.vqa.answers import shares
from vqa_ray.tasks.vqa.choice.counting import counting_questions
from vqa_ray.tasks.vqa.choice.model import Chooser
from vqa_ray.tasks.vqa.normalise import caseless
from vqa_ray.tasks.vqa.settings import ChoiceJob
from vqa_ray.tasks.vqa.task import Reader, Reading, VqaTask
from vqa_ray.workspace import Workspace

DEFAULT_CHOICES = 100


@dataclass(frozen=True)
class ChoiceTask(VqaTask[ChoiceJob]):
    captioned: bool = True
    """Whether training had any captions. If not, that stream is left out."""

    @classmethod
    def fit(cls, job: ChoiceJob, examples: pa.Table, workspace: Workspace) -> Self:
        captioned = bool(job.captions.generator or len(pc.list_flatten(examples["captions"])))
        task = replace(super().fit(job, examples, workspace), captioned=captioned)
        if not task.streams:
            raise UserError("use: only captions are on, and the data gives none; name a captions.generator")
        return task

    @classmethod
    def load(cls, job: ChoiceJob, folder: Path) -> Self:
        return replace(super().load(job, folder), **json.loads((folder / "streams.json").read_bytes()))

    def save(self, folder: Path) -> None:
        super().save(folder)
        (folder / "streams.json").write_text(json.dumps({"captioned": self.captioned}))

    @property
    def streams(self) -> list[str]:
        use = self.job.use
        used = {"media": use.scene, "objects": use.objects, "question": use.question, "captions": use.captions}
        return [name for name, on in used.items() if on and (name != "captions" or self.captioned)]

    def augmented(self, examples: pa.Table, stores: Mapping[str, FeatureStore]) -> dict[str, pa.Table]:
        more = super().augmented(examples, stores)
        if per_image := self.job.counting.per_image:
            more["generated"] = counting_questions(examples, stores["objects"], per_image)
        return more

    def completed(self, examples: pa.Table) -> pa.Table:
        """A question that comes without choices gets the commonest answers."""
        common = self.answers.texts[:DEFAULT_CHOICES]
        return with_column(examples, "choices", [given or common for given in examples["choices"].to_pylist()])

    def build_model(self, shapes: Shapes) -> Chooser:
        text = shapes["choices"][1]  # Where no image has a given caption, that stream has no width of its own.
        width = sum(text if name == "captions" else shapes[name][1] for name in self.streams)
        return Chooser(self.job.model, width, text, len(self.answers))

    def targets(self, examples: pa.Table) -> csr_array:
        """Each choice's share of the people who gave any."""
        votes, most = [], 0
        for row, example in enumerate(examples.select(["references", "choices"]).to_pylist()):
            given, most = Counter(map(caseless, example["references"])), max(most, len(example["choices"]))
            votes += [(n, row, k) for k, choice in enumerate(example["choices"]) if (n := given[caseless(choice)])]
        if not votes:
            raise UserError("data.annotations: no question has any of its answers among its choices")
        counts, rows, columns = np.array(votes).T
        return shares(csr_array((counts, (rows, columns)), (len(examples), most)))

    def candidates(self, logits: Tensor, choices: list[list[str] | None]) -> tuple[Tensor, list[list[str]]]:
        return logits, [given or [] for given in choices]

    def reader(self, examples: pa.Table, features: Features) -> Reader:
        texts, which, owners = spread(examples["choices"])
        known, counts = 1 + self.answers.find(texts)[which], np.bincount(owners)
        starts = counts.cumsum() - counts

        def read(model: nn.Module, rows: Indices) -> Reading:
            batch, device = take(features, rows), device_of(model)
            vectors = [
                self._captions(batch, model) if name == "captions" else batch[name].means() for name in self.streams
            ]
            # Most choices recur in a batch, and each is read once.
            distinct, firsts, inverse = np.unique(batch["choices"].places(), return_index=True, return_inverse=True)
            places = np.full((len(rows), counts[rows].max()), -1)
            places[np.arange(places.shape[1]) < counts[rows, None]] = inverse
            choices = FeatureTable(batch["choices"].tokens, distinct, np.ones_like(distinct)).packed()
            ids = known[ranges(starts[rows], counts[rows])[firsts]]
            inputs = sent((choices, torch.from_numpy(ids), torch.from_numpy(places)), device)
            return Reading(model(torch.cat(sent(vectors, device), 1), *inputs))

        return read

    def _captions(self, batch: Features, model: nn.Module) -> Tensor:
        """The mean of the given and the generated ones."""
        size, device = len(batch["choices"]), device_of(model)
        sums, counts = torch.zeros(size, batch["choices"].tokens.shape[1], device=device), torch.zeros(size, 1)
        for name in "captions", "generated_captions":
            if not (name in batch and batch[name].lengths.any()):
                continue
            weights = torch.from_numpy(batch[name].lengths)[:, None]
            if name == "captions" and model.training:  # An upload seldom comes with any.
                weights = weights * (torch.rand(size, 1) >= self.job.captions.dropout)
            sums, counts = sums + sent(weights, device) * sent(batch[name].means(), device), counts + weights
        return sums / sent(counts.clamp(min=1), device)
