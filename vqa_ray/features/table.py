"""Features laid out for gathering batches at memory speed."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import numpy as np
import pyarrow as pa
import torch
from filelock import FileLock
from torch import Tensor
from torch.nn.functional import embedding_bag

from vqa_ray.devices import sent
from vqa_ray.encoders import Tokens
from vqa_ray.features.inputs import Indices, Inputs
from vqa_ray.features.store import FeatureStore
from vqa_ray.storage.files import whole_file

RESIDENT_SHARE = 0.4
"""Of the free memory."""


@dataclass(frozen=True)
class FeatureTable:
    """One stream's features for a list of examples. Examples with the same input share their tokens."""

    tokens: Tensor
    """Every input's tokens, end to end: float16 [tokens, width]."""
    starts: Indices
    lengths: Indices
    listed: Indices | None = None
    """Where examples hold lists of texts: each text's one token. `starts` and `lengths` then refer to these."""

    @classmethod
    def of(cls, features: Sequence[Tokens]) -> Self:
        lengths = np.array([len(tokens) for tokens in features], np.int64)
        tokens = np.concatenate(features) if features else np.zeros((0, 0), np.float16)
        return cls(torch.from_numpy(tokens), lengths.cumsum() - lengths, lengths)

    @classmethod
    def mapped(cls, store: FeatureStore, keys: Sequence[str], path: Path) -> Self:
        """Maps a copy at `path`, which the first process to ask writes and the others share.

        Its folder can be deleted once they have all returned.
        """
        if not keys:
            return cls.of([])
        data, index = path.with_suffix(".f16"), path.with_suffix(".npz")
        with FileLock(path.with_suffix(".lock")):
            if not index.exists():
                spans, total = {}, 0
                with data.open("wb") as file:
                    for key, tokens in store.read(keys):
                        file.write(tokens.data)
                        spans[key] = total, len(tokens)
                        total += len(tokens)
                with whole_file(index) as written:
                    np.savez(written, spans=np.array([spans[key] for key in keys]), total=total)
        with np.load(index) as saved:
            # Nothing writes to it, but torch has no read-only tensors, and copy-on-write must fit in memory.
            mapped = np.memmap(data, "<f2", "r+").reshape(int(saved["total"]), -1)
            starts, lengths = saved["spans"].T
        return cls(torch.from_numpy(mapped), starts, lengths)

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def shape(self) -> tuple[int, int]:
        """The most tokens of any example, and their width."""
        return int(self.lengths.max()), self.tokens.shape[1]

    def take(self, rows: Indices) -> Self:
        return replace(self, starts=self.starts[rows], lengths=self.lengths[rows])

    def arranged(self, inputs: Inputs) -> Self:
        """From the features of the `inputs`' sources to those of their examples."""
        if inputs.counts is None:
            return self.take(inputs.places)
        starts = inputs.counts.cumsum() - inputs.counts
        return replace(self, starts=starts, lengths=inputs.counts, listed=self.starts[inputs.places])

    def places(self) -> Indices:
        """Where in `tokens` the examples' tokens are, end to end."""
        places = ranges(self.starts, self.lengths)
        return places if self.listed is None else self.listed[places]

    def packed(self) -> Tensor:
        """The examples' tokens end to end [tokens, width]."""
        return self.tokens.index_select(0, sent(torch.from_numpy(self.places()), self.tokens.device))

    def stacked(self) -> Tensor:
        """[examples, tokens, width], where each has as many."""
        return self.packed().unflatten(0, (len(self), -1))

    def means(self) -> Tensor:
        """The mean [examples, width] of each example's tokens, or zeros if it has none."""
        bags = torch.from_numpy(self.places()), torch.from_numpy(self.lengths.cumsum() - self.lengths)
        places, offsets = sent(bags, self.tokens.device)
        return embedding_bag(places, self.tokens, offsets).float()

    def distinct(self) -> tuple[Self, Indices]:
        """Each distinct input once, and which of them each example has."""
        _, first, owners = np.unique(self.starts, return_index=True, return_inverse=True)
        return self.take(first), owners


Features = dict[str, FeatureTable]
"""By stream."""


def map_features(examples: pa.Table, stores: Mapping[str, FeatureStore], folder: Path | None = None) -> Features:
    """The features of `examples`. Processes that give the same `folder` and need the same share one copy."""
    if not folder:
        with TemporaryDirectory(prefix="vqa-ray-") as own:
            return map_features(examples, stores, Path(own))
    features = {}
    for name, store in stores.items():
        inputs = Inputs.of(examples, name, store.stream)
        content = f"{store.stream.fingerprint} {store.stream.period} {' '.join(keys := list(inputs.sources))}"
        path = folder / hashlib.sha256(content.encode()).hexdigest()[:24]
        features[name] = FeatureTable.mapped(store, keys, path).arranged(inputs)
    return features


def resident(features: Features, device: torch.device, share: float = 1) -> Features:
    """`features` in the GPU's memory, if that leaves room to train in this process's `share`. Else they stay mapped."""
    size = sum(table.tokens.nbytes for table in features.values())
    if device.type == "cuda" and size <= RESIDENT_SHARE * share * torch.cuda.mem_get_info(device)[0]:
        with suppress(torch.OutOfMemoryError):
            return {name: replace(table, tokens=table.tokens.to(device)) for name, table in features.items()}
    return features


def take(features: Features, rows: Indices) -> Features:
    return {name: table.take(rows) for name, table in features.items()}


def ranges(starts: Indices, lengths: Indices) -> Indices:
    """`range(start, start + length)` for each pair, end to end."""
    return np.repeat(starts - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum())
