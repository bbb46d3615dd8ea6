"""The caption task."""

import json
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from vqa_ray.devices import device_of
from vqa_ray.features.table import Features, Indices, ranges
from vqa_ray.tasks.caption.generation import generate
from vqa_ray.tasks.caption.loss import SmoothedCrossEntropy
from vqa_ray.tasks.caption.metrics import CaptionScorer
from vqa_ray.tasks.caption.model import Captioner
from vqa_ray.tasks.caption.prior import consensus_caption
from vqa_ray.tasks.caption.settings import CaptionJob
from vqa_ray.tasks.caption.vocabulary import END, START, encode, fit_tokenizer
from vqa_ray.tasks.packing import Packing
from vqa_ray.tasks.task import Prediction, Samples, Shapes


@dataclass(frozen=True)
class CaptionTask:
    output: ClassVar[str] = "caption"
    headline: ClassVar[str] = "cider"

    job: CaptionJob
    tokenizer: Tokenizer
    prior: str

    @classmethod
    def fit(cls, job: CaptionJob, examples: pa.Table) -> Self:
        references = examples["references"].to_pylist()
        return cls(job, fit_tokenizer(chain.from_iterable(references), job.vocabulary), consensus_caption(references))

    @classmethod
    def load(cls, job: CaptionJob, folder: Path) -> Self:
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        return cls(job, tokenizer, json.loads((folder / "prior.json").read_bytes()))

    def save(self, folder: Path) -> None:
        self.tokenizer.save(str(folder / "tokenizer.json"))
        (folder / "prior.json").write_text(json.dumps(self.prior))

    def build_model(self, shapes: Shapes) -> Captioner:
        return Captioner(self.job.model, self.tokenizer.get_vocab_size(), *shapes["media"])

    def samples(self, examples: pa.Table, features: Features) -> Samples:
        references = examples["references"].combine_chunks()
        clips = features["media"].take(pc.list_parent_indices(references).to_numpy())
        # A caption that is cut short has no end token, which would teach the model to stop mid-sentence.
        captions = [
            [START, *ids, END][: self.job.model.max_words + 2]
            for ids in encode(self.tokenizer, references.flatten().to_pylist())
        ]
        ids = np.fromiter(chain.from_iterable(captions), np.int64)
        sizes = np.array([len(caption) for caption in captions])
        starts, lengths = sizes.cumsum() - sizes, sizes - 1

        def loss(model: nn.Module, rows: Indices) -> Tensor:
            device = device_of(model)
            media, owners = clips.take(rows).distinct()
            places = ranges(starts[rows], lengths[rows])
            words, targets = torch.from_numpy(ids[np.stack([places, places + 1])]).to(device)
            logits = model(media.to(device), words, Packing.of(lengths[rows], owners, device, causal=True))
            return SmoothedCrossEntropy.apply(logits, targets, self.job.model.label_smoothing)

        return Samples(clips.starts, lengths, loss)

    def predict_batch(self, model: Captioner, features: Features) -> list[Prediction]:
        media, owners = features["media"].distinct()
        captions = self.tokenizer.decode_batch(generate(model, media.to(device_of(model)), self.job.model.max_words))
        return [{"caption": captions[owner]} for owner in owners]

    def guess(self, examples: pa.Table) -> list[str]:
        return [self.prior] * len(examples)

    def scorer(self, examples: pa.Table) -> CaptionScorer:
        return CaptionScorer(examples["references"].to_pylist())
