"""The caption task."""

import json
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray
from tokenizers import Tokenizer
from torch import Tensor, nn

from vqa_ray.devices import device_of
from vqa_ray.features.table import Features, Indices, ranges
from vqa_ray.tasks.caption.consensus import consensus
from vqa_ray.tasks.caption.generation import generate, sampler
from vqa_ray.tasks.caption.loss import SmoothedCrossEntropy
from vqa_ray.tasks.caption.metrics import CaptionScorer
from vqa_ray.tasks.caption.model import Captioner
from vqa_ray.tasks.caption.prior import best_constant_caption
from vqa_ray.tasks.caption.settings import CaptionJob
from vqa_ray.tasks.caption.vocabulary import END, START, encode, fit_tokenizer, word_rarity
from vqa_ray.tasks.packing import Packing
from vqa_ray.tasks.task import Prediction, Samples, Shapes

SAMPLED_AT_ONCE = {"cpu": 512, "cuda": 16384}


@dataclass(frozen=True)
class CaptionTask:
    output: ClassVar[str] = "caption"
    headline: ClassVar[str] = "cider"

    job: CaptionJob
    tokenizer: Tokenizer
    rarity: NDArray[np.float32]
    prior: str

    @classmethod
    def fit(cls, job: CaptionJob, examples: pa.Table) -> Self:
        references = examples["references"].to_pylist()
        tokenizer = fit_tokenizer(chain.from_iterable(references), job.vocabulary)
        return cls(job, tokenizer, word_rarity(tokenizer, references), best_constant_caption(references))

    @classmethod
    def load(cls, job: CaptionJob, folder: Path) -> Self:
        saved = json.loads((folder / "captions.json").read_bytes())
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        return cls(job, tokenizer, np.array(saved["rarity"], np.float32), saved["prior"])

    def save(self, folder: Path) -> None:
        self.tokenizer.save(str(folder / "tokenizer.json"))
        (folder / "captions.json").write_text(json.dumps({"prior": self.prior, "rarity": self.rarity.tolist()}))

    def build_model(self, shapes: Shapes) -> Captioner:
        return Captioner(self.job.model, self.tokenizer.get_vocab_size(), *shapes["media"])

    def samples(self, examples: pa.Table, features: Features) -> Samples:
        references = examples["references"].combine_chunks()
        clips = features["media"].take(pc.list_parent_indices(references).to_numpy())
        ids, lengths = self._token_ids(references.flatten().to_pylist())
        starts = (lengths + 1).cumsum() - (lengths + 1)

        def loss(model: nn.Module, rows: Indices) -> Tensor:
            device = device_of(model)
            media, owners = clips.take(rows).distinct()
            places = ranges(starts[rows], lengths[rows])
            words, targets = torch.from_numpy(ids[np.stack([places, places + 1])]).to(device).long()
            logits = model(media.to(device), words, Packing.of(lengths[rows], owners, device, causal=True))
            return SmoothedCrossEntropy.apply(logits, targets, self.job.model.label_smoothing)

        return Samples(clips.starts, lengths, loss)

    def predict_batch(self, model: Captioner, features: Features) -> list[Prediction]:
        media, owners = features["media"].distinct()
        captions = self.tokenizer.decode_batch(self._generate(model, media.to(device_of(model))))
        return [{"caption": captions[owner]} for owner in owners]

    def guess(self, examples: pa.Table) -> list[str]:
        return [self.prior] * len(examples)

    def scorer(self, examples: pa.Table) -> CaptionScorer:
        return CaptionScorer(examples["references"].to_pylist())

    def _token_ids(self, captions: list[str]) -> tuple[NDArray[np.int32], Indices]:
        """All the captions end to end, with their start and end tokens, and how many targets each has."""
        ids, lengths = array("i"), []
        for words in encode(self.tokenizer, captions):
            # One that is cut short gets no end token, which would teach the model to stop mid-sentence.
            caption = [START, *words, END][: self.job.model.max_words + 2]
            ids.extend(caption)
            lengths.append(len(caption) - 1)
        return np.array(ids), np.array(lengths)

    def _generate(self, model: Captioner, clips: Tensor) -> Sequence[Sequence[int]]:
        settings, max_words = self.job.decode, self.job.model.max_words
        if settings.method == "greedy":
            return generate(model, clips, max_words)
        choose, each, captions = sampler(settings, max_words, clips.device), settings.samples, []
        for batch in clips.split(max(1, SAMPLED_AT_ONCE[clips.device.type] // each)):
            drawn = generate(model, batch, max_words, choose, each)
            captions += [consensus(drawn[start : start + each], self.rarity) for start in range(0, len(drawn), each)]
        return captions
