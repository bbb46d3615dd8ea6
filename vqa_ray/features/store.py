"""One stream's features: append-only Parquet files, read as one row for each key."""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from vqa_ray.encoders import Tokens
from vqa_ray.errors import UserError
from vqa_ray.features.stream import Stream, Streams
from vqa_ray.workspace import Workspace, whole_file

FORMAT_VERSION = 1

# Plain bytes, uncompressed: a tensor column is some 20 times slower, and zstd saves 8%.
SCHEMA = pa.schema(
    {"key": pa.string(), "width": pa.int32(), "float16": pa.large_binary()},
    metadata={"vqa_ray_format": str(FORMAT_VERSION)},
)


@dataclass(frozen=True)
class FeatureStore:
    root: Path
    stream: Stream

    @property
    def folder(self) -> Path:
        return self.root / self.stream.fingerprint

    def describe(self) -> None:
        """Leaves a note of what made these features, since the folder's name does not say."""
        note = {"encoder": self.stream.weights.source} | self.stream.recipe
        with whole_file(self.folder / "_recipe.json") as file:
            file.write(json.dumps(note, indent=2).encode())

    def append(self, features: Mapping[str, Tokens]) -> None:
        if not features:
            return
        widths = [tokens.shape[1] for tokens in features.values()]
        data = [tokens.astype("<f2", copy=False).tobytes() for tokens in features.values()]
        table = pa.table([list(features), widths, data], schema=SCHEMA)
        with whole_file(self.folder / f"period={self.stream.period}" / f"{uuid4().hex}.parquet") as file:
            pq.write_table(table, file, compression="none", use_dictionary=False, write_statistics=False)

    def locate(self) -> dict[str, Path]:
        """A file that holds each stored key, at this stream's period or at one that divides it."""
        return {key: path for path, keys in reversed(self.listing().items()) for key in keys.to_pylist()}

    def listing(self) -> dict[Path, pa.Array]:
        """The keys of each file. Of several files that hold a key, the first has the least to read."""
        paths = [path for path in self.folder.glob("period=*/[!.]*.parquet") if not self.stream.period % _period(path)]
        paths.sort(key=lambda path: (-_period(path), path))
        return {path: _read(path, ["key"])["key"].combine_chunks() for path in paths}

    def read(self, keys: Collection[str], files: Mapping[str, Path] | None = None) -> Iterator[tuple[str, Tokens]]:
        """The features [tokens, width] of each of `keys`, once, file by file. `files` spares a call of `locate`."""
        files, wanted = files or self.locate(), set(keys)
        if missing := wanted - files.keys():
            raise self.lacking(len(missing))
        for path in sorted({files[key] for key in wanted}):
            table, stride = _read(path, SCHEMA.names), self.stream.period // _period(path)
            for key, width, data in zip(table["key"].to_pylist(), table["width"], table["float16"], strict=True):
                if key in wanted and files[key] == path:
                    tokens = np.frombuffer(data.as_buffer(), "<f2").reshape(-1, width.as_py())
                    yield key, np.ascontiguousarray(tokens[::stride])

    def lacking(self, count: int) -> UserError:
        return UserError(f"{count} features are missing from {self.folder}; run the command again")


def _period(path: Path) -> int:
    return int(path.parent.name.removeprefix("period="))


def _read(path: Path, columns: list[str]) -> pa.Table:
    try:
        file = pq.ParquetFile(path)
    except pa.ArrowInvalid as error:
        raise UserError(f"{path} is damaged; delete it, and its inputs are encoded again") from error
    with file:
        version = int(file.schema_arrow.metadata[b"vqa_ray_format"])
        if version > FORMAT_VERSION:
            raise UserError(f"{path} has format {version}, from a newer vqa-ray; upgrade to read it")
        return file.read(columns, use_threads=False)


def stores_of(streams: Streams, workspace: Workspace) -> dict[str, FeatureStore]:
    return {column: FeatureStore(workspace.features, stream) for column, stream in streams.items()}
