"""The tags task: from moments to a chosen space, and from that to tags and the points of files and queries."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa
import torch
from safetensors.numpy import load_file, save_file
from torch import Tensor

from vqa_ray.encoders import Tokens
from vqa_ray.errors import UserError
from vqa_ray.features.index import Index
from vqa_ray.features.store import FeatureStore
from vqa_ray.features.stored import sampled, shard_features, stored_shards
from vqa_ray.features.stream import Stream
from vqa_ray.features.table import Features, take
from vqa_ray.tasks.phrases import summary_places
from vqa_ray.tasks.tags.content import content_words
from vqa_ray.tasks.tags.metrics import TOP, Ranked, TagScorer, categories
from vqa_ray.tasks.tags.moments import Moments
from vqa_ray.tasks.tags.selection import Solver, choose, precisions
from vqa_ray.tasks.tags.settings import TagsJob
from vqa_ray.tasks.tags.space import Choice, Projection, Space
from vqa_ray.tasks.tags.texts import TextEncoders, directions, encode
from vqa_ray.tasks.tags.views import Views
from vqa_ray.tasks.tags.vocabulary import Vocabulary
from vqa_ray.tasks.task import PREDICT_BATCH, Figure, Prediction, Shapes, Solution
from vqa_ray.tasks.words import words
from vqa_ray.workspace import Workspace

VALIDATION_ITEMS = 2000

Summary = tuple[int, Moments]
"""How many items were read, and the moments of those that have a known tag."""


@dataclass(frozen=True)
class TagsTask:
    headline: ClassVar[str] = f"precision_at_{TOP}"

    job: TagsJob
    encoders: TextEncoders
    vocabulary: Vocabulary
    views: Views | None = None
    """Until it is solved."""
    choice: Choice | None = None
    """Once it is."""

    @classmethod
    def fit(cls, job: TagsJob, examples: pa.Table, workspace: Workspace) -> Self:
        encoders = TextEncoders.pinned(job, workspace)
        vocabulary = Vocabulary.fit(
            examples["references"], job.tags, lambda tags: encode(encoders.words, tags, job.precision)
        )
        return cls(job, encoders, vocabulary, Views.fit(job, vocabulary, examples))

    def phrases(self, examples: pa.Table) -> list[str]:
        return self.vocabulary.tags if self.encoders.tower else []

    def grounded(self, examples: pa.Table, phrases: Mapping[str, Tokens], media: Callable[[], Tensor]) -> Self:
        vectors = directions([phrases[tag] for tag in self.vocabulary.tags])
        return replace(self, vocabulary=replace(self.vocabulary, phrases=vectors))

    def summarise(self, examples: pa.Table, features: Features) -> Summary:
        assert self.views
        return len(examples), self.views.moments(self.job, self.vocabulary, examples, self._pooled(features).numpy())

    def merge(self, summary: Summary, other: Summary) -> Summary:
        return summary[0] + other[0], summary[1].merged(other[1])

    def solve(self, summary: Summary, val: pa.Table, stores: Mapping[str, FeatureStore]) -> Solution:
        assert self.views
        items, moments = summary
        solver = Solver(self.job.space, self.vocabulary, moments, self.views.columns(len(moments.mean)))
        shards = stored_shards(sampled(val, VALIDATION_ITEMS), stores, PREDICT_BATCH)
        batches = [
            (self._pooled(shard_features(shard, stores)), (self.vocabulary.counts(shard["references"]) > 0).toarray())
            for shard in shards
        ]

        choice = choose(solver.options, lambda choice: precisions(solver.space(choice), batches))
        model = solver.space(choice)
        width, components = model.media.axes.shape
        choice = choice._replace(components=components)
        correlations = solver.canonical(choice).correlations[:components].tolist()
        found = choice._asdict() | {"tags": len(self.terms), "correlations": correlations}
        task = replace(self, views=None, choice=choice)
        return Solution(task, model, {"media": (1, width)}, found, {"without_known_tags": items - moments.items})

    @classmethod
    def load(cls, job: TagsJob, folder: Path) -> Self:
        saved = json.loads((folder / "tags.json").read_bytes())
        vocabulary = Vocabulary(saved["tags"], **load_file(folder / "tags.safetensors"))
        encoders = TextEncoders.of_bundle(job, saved["encoders"], folder)
        return cls(job, encoders, vocabulary, choice=Choice(**saved["choice"]))

    def save(self, folder: Path) -> None:
        assert self.choice
        saved = {"tags": self.terms, "choice": self.choice._asdict(), "encoders": self.encoders.saved(folder)}
        (folder / "tags.json").write_text(json.dumps(saved))
        arrays = {name: getattr(self.vocabulary, name) for name in ("shares", "words", "phrases")}
        save_file(arrays, folder / "tags.safetensors")

    def build_model(self, shapes: Shapes) -> Space:
        choice = self.choice
        assert choice
        widths = shapes["media"][1], self.vocabulary.words.shape[1]
        media, words = (Projection(np.zeros(n), np.zeros((n, choice.components)), choice.metric) for n in widths)
        return Space(choice, media, words, self.vocabulary)

    def completed(self, examples: pa.Table) -> pa.Table:
        return examples

    def predict_batch(self, model: Space, examples: pa.Table, features: Features) -> list[Prediction]:
        scores, best = model.best_tags(self.points(model, features), self.job.decode.top)
        rounded = scores.double().round(decimals=4).tolist()
        return [{"tags": tags, "scores": own} for tags, own in zip(self._spelt(best), rounded, strict=True)]

    def scored(self, model: Space, examples: pa.Table, features: Features) -> list[Ranked]:
        queries, ranked = self.texts(model, categories(examples), self.job.decode.grounding), list[Ranked]()
        for rows in np.split(np.arange(len(examples)), range(PREDICT_BATCH, len(examples), PREDICT_BATCH)):
            points = self.points(model, take(features, rows))
            tags, matches = self.first_tags(model, points), model.matches(points, queries).cpu().numpy()
            ranked += map(Ranked, tags, matches, strict=True)
        return ranked

    def quick(self) -> Self:
        return self

    def guess(self, examples: pa.Table) -> list[list[str]]:
        return [self.vocabulary.commonest(TOP)] * len(examples)

    def scorer(self, examples: pa.Table) -> TagScorer:
        return TagScorer(examples, self.job.decode.category_k)

    @property
    def terms(self) -> list[str]:
        return self.vocabulary.tags

    @property
    def readers(self) -> list[Stream]:
        tower = self.encoders.tower
        return [self.encoders.words, *([tower] if tower and self.job.decode.grounding else [])]

    def points(self, model: Space, features: Features) -> Tensor:
        return model.files(self._pooled(features))

    def query(self, model: Space, text: str) -> Tensor:
        if not any(map(str.isalnum, text)):
            raise UserError("the query is empty; give a word or a phrase")
        (point,) = self.texts(model, [text], self.job.decode.grounding)
        if not point.any():
            raise UserError(f"the model's word vectors hold no word of {text!r}")
        return point

    def term_scores(self, model: Space, points: Tensor) -> Tensor:
        return model(points)

    def draw(self, model: Space, index: Index) -> Figure:
        from vqa_ray.tasks.tags.map import draw_map  # Its libraries take two seconds to import.

        return draw_map(self, model, index)

    def first_tags(self, model: Space, points: Tensor) -> list[list[str]]:
        return self._spelt(model.best_tags(points, TOP).indices)

    def texts(self, model: Space, texts: Sequence[str], grounding: float) -> Tensor:
        """The points of any `texts`. A tag's vectors are stored, and need no encoder."""
        phrases = [" ".join(words(text)) for text in texts]
        stored = [self.vocabulary.places.get(phrase, -1) for phrase in phrases]
        vectors, towers = self.vocabulary.words[stored], self.vocabulary.phrases[stored]
        if new := [row for row, place in enumerate(stored) if place < 0]:
            whole = [phrases[row] for row in new]
            # A model reads a phrase, while in a mean of word vectors the stop words would drown the rest.
            read = [" ".join(content_words(phrase)) or phrase for phrase in whole] if self.job.words.vectors else whole
            vectors[new] = encode(self.encoders.words, read, self.job.precision)
            if self.encoders.tower and grounding:
                towers[new] = encode(self.encoders.tower, whole, self.job.precision)
        return model.texts(vectors, towers, grounding)

    def _pooled(self, features: Features) -> Tensor:
        """The mean of each file's frames' summaries [files, width]."""
        tokens = features["media"].stacked()
        return tokens[:, summary_places(self.job.features, tokens.shape[1])].mean(1, dtype=torch.float32)

    def _spelt(self, tags: Tensor) -> list[list[str]]:
        return [[self.terms[tag] for tag in own] for own in tags.tolist()]
