"""Files' points, laid out to be searched at memory speed."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from numpy.typing import NDArray
from torch import Tensor

# A path is bytes, as it need not be UTF-8.
SCHEMA = pa.schema({"media": pa.string(), "path": pa.binary(), "media_key": pa.string()})
SPARE_CANDIDATES = 256


@dataclass(frozen=True)
class Index:
    items: pa.Table
    points: Tensor
    """float16 [items, width], mapped from a file."""

    @classmethod
    def of(cls, shards: Iterable[tuple[pa.Table, NDArray[np.float16]]]) -> Self:
        parts = []
        with TemporaryFile(prefix="vqa-ray-") as file:
            for items, points in shards:
                parts.append(items.select(SCHEMA.names).cast(SCHEMA))
                file.write(points.tobytes())
            file.flush()
            items = pa.concat_tables(parts).combine_chunks()
            return cls(items, torch.from_numpy(np.memmap(file, np.float16, "r+").reshape(len(items), -1)))

    @classmethod
    def load(cls, folder: Path) -> Self:
        # Nothing writes to it, but torch has no read-only tensors.
        points = torch.from_numpy(np.load(folder / "index.npy", "c"))
        return cls(pq.read_table(folder / "index.parquet").combine_chunks(), points)

    def save(self, folder: Path) -> None:
        pq.write_table(self.items, folder / "index.parquet")
        np.save(folder / "index.npy", self.points.numpy())

    def lacks(self, other: Self) -> int:
        """How many of the `other`'s files are not here as they are there."""
        return len(other.items.join(self.items, SCHEMA.names, join_type="left anti"))

    def nearest(self, query: Tensor, top: int) -> list[dict[str, Any]]:
        """The `media`, `score` and `path` of the `top` items, by their points' product with `query` [width]."""
        query = query.cpu()
        # The scan is in float16, which is four times as fast, and its best are scored again exactly.
        rows = (self.points @ query.half()).topk(min(top + SPARE_CANDIDATES, len(self.items))).indices
        scores, items = (self.points[rows].double() @ query.double()).tolist(), self.items.take(rows.numpy())
        found = zip(scores, items["media"].to_pylist(), items["path"].to_pylist(), strict=True)
        return [
            {"media": media, "score": round(score, 4), "path": os.fsdecode(path)}
            for score, media, path in sorted(found, key=lambda item: (-item[0], item[1]))[:top]
        ]
