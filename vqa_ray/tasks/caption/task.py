"""The caption task: fits its vocabulary and prior, lays out its training batches and spells its predictions."""

import json
from array import array
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from heapq import nsmallest
from itertools import chain
from pathlib import Path
from typing import ClassVar, Self
from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from torch import Tensor, nn

from vqa_ray.devices import device_of
from vqa_ray.encoders import Tokens
from vqa_ray.features.inputs import Indices
from vqa_ray.features.table import Features
from vqa_ray.tasks.caption.decoding import decode
from vqa_ray.tasks.caption.grounding import Grounding, token_meanings
from vqa_ray.tasks.caption.loss import SmoothedCrossEntropy
from vqa_ray.tasks.caption.metrics import CaptionScorer, caption_scorer
from vqa_ray.tasks.caption.model import Captioner
from vqa_ray.tasks.caption.prefixes import PAST_THE_END, Prefixes
from vqa_ray.tasks.caption.prior import best_constant_caption
from vqa_ray.tasks.caption.settings import CaptionJob
from vqa_ray.tasks.caption.vocabulary import (
    END,
    START,
    Caption,
    encode,
    fit_tokenizer,
    spellings,
    word_openers,
    word_rarity,
)
from vqa_ray.tasks.packing import Room
from vqa_ray.tasks.samples import Samples, Staged
from vqa_ray.tasks.task import Prediction, Shapes, predict_texts
from vqa_ray.tasks.words import sentence, words
from vqa_ray.workspace import Workspace

RETRIEVABLE_CAPTIONS = 20_000


@dataclass(frozen=True)
class CaptionTask:
    headline: ClassVar[str] = "cider"

    job: CaptionJob
    tokenizer: Tokenizer
    rarity: NDArray[np.float32]
    prior: str
    grounding: Grounding | None = None

    @classmethod
    def fit(cls, job: CaptionJob, examples: pa.Table, workspace: Workspace) -> Self:
        references = examples["references"].to_pylist()
        tokenizer = fit_tokenizer(chain.from_iterable(references), job.vocabulary)
        return cls(job, tokenizer, word_rarity(tokenizer, references), best_constant_caption(references))

    def phrases(self, examples: pa.Table) -> list[str]:
        return [*self._whole_words(examples), *_retrievable(examples)] if self.job.model.grounded else []

    def grounded(self, examples: pa.Table, phrases: Mapping[str, Tokens], media: Callable[[], Tensor]) -> Self:
        def features(texts: list[str]) -> Tensor:
            return torch.from_numpy(np.concatenate([phrases[text] for text in texts]))

        whole, captions = self._whole_words(examples), _retrievable(examples)
        tokens = [ids[: self.job.model.max_tokens] for ids in encode(self.tokenizer, captions)]
        meanings = token_meanings(features(whole), list(encode(self.tokenizer, whole)), self.tokenizer.get_vocab_size())
        return replace(self, grounding=Grounding.fit(self.job.features, media(), meanings, features(captions), tokens))

    @classmethod
    def load(cls, job: CaptionJob, folder: Path) -> Self:
        saved = json.loads((folder / "captions.json").read_bytes())
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        grounding = Grounding(**load_file(folder / "grounding.safetensors")) if saved["grounded"] else None
        return cls(job, tokenizer, np.array(saved["rarity"], np.float32), saved["prior"], grounding)

    def save(self, folder: Path) -> None:
        self.tokenizer.save(str(folder / "tokenizer.json"))
        saved = {"prior": self.prior, "rarity": self.rarity.tolist(), "grounded": bool(self.grounding)}
        (folder / "captions.json").write_text(json.dumps(saved))
        if self.grounding:
            save_file(self.grounding.stored(), folder / "grounding.safetensors")

    def completed(self, examples: pa.Table) -> pa.Table:
        return examples

    def build_model(self, shapes: Shapes) -> Captioner:
        return Captioner(self.job.model, word_openers(self.tokenizer), shapes["media"], deepcopy(self.grounding))

    def samples(self, examples: pa.Table, features: Features) -> Samples:
        references = examples["references"].combine_chunks()
        clips = features["media"].take(pc.list_parent_indices(references).to_numpy())
        ids, lengths = self._token_ids(references.flatten().to_pylist())
        starts = (lengths + 1).cumsum() - (lengths + 1)

        def lay_out(rows: Indices, room: Room) -> tuple[Tensor, Prefixes]:
            files, owners = clips.take(rows).distinct()
            places = np.arange(lengths[rows].max() + 1)
            words = ids.take(starts[rows, None] + places, mode="clip").astype(np.int64)
            prefixes = Prefixes.of(np.where(places <= lengths[rows, None], words, PAST_THE_END), owners, room)
            return files.take(np.arange(prefixes.packing.by_media.height) % len(files)).stacked(), prefixes

        def loss(model: nn.Module, batch: tuple[Tensor, Prefixes]) -> Tensor:
            return SmoothedCrossEntropy.apply(model(*batch), batch[1].targets, self.job.model.label_smoothing)

        return Samples(clips.starts, lengths, Staged(lay_out, loss))

    def predict_batch(self, model: Captioner, examples: pa.Table, features: Features) -> list[Prediction]:
        media, owners = features["media"].distinct()
        predictions: list[Prediction] = []
        for best in decode(model, media.stacked().to(device_of(model)), self.job.decode, self.rarity):
            captions = list(map(self.spell, best))
            predictions.append(
                {"caption": captions[0]} | ({"captions": captions} if self.job.decode.n_best > 1 else {})
            )
        return [predictions[owner] for owner in owners]

    def scored(self, model: nn.Module, examples: pa.Table, features: Features) -> list[str]:
        return predict_texts(self, model, examples, features)

    def spell(self, caption: Caption) -> str:
        return sentence(self.tokenizer.decode(caption))

    def quick(self) -> Self:
        greedy = self.job.decode.model_copy(update={"method": "greedy", "n_best": 1})
        return replace(self, job=self.job.model_copy(update={"decode": greedy}))

    def guess(self, examples: pa.Table) -> list[str]:
        return [self.prior] * len(examples)

    def scorer(self, examples: pa.Table) -> CaptionScorer:
        return caption_scorer(examples, self.job.data.format)

    def _whole_words(self, examples: pa.Table) -> list[str]:
        if not self.job.vocabulary.merges:
            return spellings(self.tokenizer)
        captions = chain.from_iterable(examples["references"].to_pylist())
        return spellings(fit_tokenizer(captions, self.job.vocabulary.model_copy(update={"merges": 0})))

    def _token_ids(self, captions: list[str]) -> tuple[NDArray[np.int32], Indices]:
        """All the captions end to end, with their start and end tokens, and how many targets each has."""
        ids, lengths = array("i"), []
        for tokens in encode(self.tokenizer, captions):
            # One that is cut short gets no end token, which would teach the model to stop mid-sentence.
            caption = [START, *tokens, END][: self.job.model.max_tokens + 2]
            ids.extend(caption)
            lengths.append(len(caption) - 1)
        return np.array(ids), np.array(lengths)


def _retrievable(examples: pa.Table) -> list[str]:
    """A sample of the captions, by a hash of each with its clip's others, so that growing data changes little of it."""
    clips = ((crc32("".join(clip).encode()), clip) for clip in examples["references"].to_pylist())
    hashed = ((crc32(caption.encode(), seed), caption) for seed, clip in clips for caption in clip)
    return [" ".join(words(caption)) for _, caption in nsmallest(RETRIEVABLE_CAPTIONS, hashed)]
