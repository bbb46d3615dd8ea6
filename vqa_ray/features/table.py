"""Features laid out for gathering batches at memory speed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import torch
from filelock import FileLock
from numpy.typing import NDArray
from torch import Tensor

from vqa_ray.encoders import Tokens
from vqa_ray.features.store import FeatureStore

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class FeatureTable:
    """One stream's features for a list of examples. Examples with the same input share their tokens."""

    tokens: Tensor
    """Every input's tokens, end to end: float16 [tokens, width]."""
    starts: Indices
    lengths: Indices

    @classmethod
    def of(cls, features: Sequence[Tokens]) -> Self:
        lengths = np.array([len(tokens) for tokens in features])
        return cls(torch.from_numpy(np.concatenate(features)), lengths.cumsum() - lengths, lengths)

    @classmethod
    def mapped(cls, store: FeatureStore, keys: Sequence[str], folder: Path) -> Self:
        """Maps a copy in `folder`, which the first process to ask writes and the others share.

        The folder can be deleted once they have all returned.
        """
        data, index = (folder / f"{store.stream.fingerprint}{suffix}" for suffix in (".f16", ".npz"))
        with FileLock(data.with_suffix(".lock")):
            if not index.exists():
                spans, total = {}, 0
                with data.open("wb") as file:
                    for key, tokens in store.read(keys):
                        file.write(tokens.data)
                        spans[key] = total, len(tokens)
                        total += len(tokens)
                np.savez(index, spans=np.array([spans[key] for key in keys]), total=total)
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
        return type(self)(self.tokens, self.starts[rows], self.lengths[rows])

    def packed(self) -> Tensor:
        """The examples' tokens end to end [tokens, width]."""
        return self.tokens.index_select(0, torch.from_numpy(ranges(self.starts, self.lengths)))

    def distinct(self) -> tuple[Tensor, Indices]:
        """Each distinct input once [inputs, tokens, width], and which of them each example has."""
        _, first, owners = np.unique(self.starts, return_index=True, return_inverse=True)
        return self.take(first).packed().unflatten(0, (len(first), -1)), owners


Features = dict[str, FeatureTable]
"""By stream."""


def map_features(examples: pa.Table, stores: Mapping[str, FeatureStore], folder: Path) -> Features:
    """The features of `examples`. See `FeatureTable.mapped` for `folder`."""
    return {
        column: FeatureTable.mapped(store, examples[f"{column}_key"].to_pylist(), folder)
        for column, store in stores.items()
    }


def take(features: Features, rows: Indices) -> Features:
    return {column: table.take(rows) for column, table in features.items()}


def ranges(starts: Indices, lengths: Indices) -> Indices:
    """`range(start, start + length)` for each pair, end to end."""
    return np.repeat(starts - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum())
