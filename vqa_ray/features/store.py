"""One stream's features: append-only Parquet files, read as one row for each key."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from vqa_ray.encoders import Tokens
from vqa_ray.errors import UserError
from vqa_ray.features.parts import SCHEMA, keys_of, parts_in, period_of, rows_of, write_part
from vqa_ray.features.stream import Stream, Streams
from vqa_ray.storage import Place
from vqa_ray.storage.files import write_json
from vqa_ray.workspace import Workspace

RECIPE = "_recipe.json"
LOOKS = 5
"""In a row that find nothing, at a store whose files move while another process compacts it."""

_MOVED: dict[FeatureStore, dict[str, Place]] = {}


@dataclass(frozen=True)
class FeatureStore:
    root: Place
    stream: Stream

    @property
    def folder(self) -> Place:
        return self.root / self.stream.fingerprint

    def describe(self) -> None:
        """Leaves a note of what made these features, since the folder's name does not say."""
        names = {"encoder": self.stream.settings.encoder, "source": self.stream.weights.source}
        write_json(self.folder / RECIPE, names | self.stream.recipe)

    def append(self, features: Mapping[str, Tokens]) -> None:
        if not features:
            return
        widths = [tokens.shape[1] for tokens in features.values()]
        data = [tokens.astype("<f2", copy=False).tobytes() for tokens in features.values()]
        write_part(self.folder, self.stream.period, pa.table([list(features), widths, data], schema=SCHEMA))

    def locate(self) -> dict[str, Place]:
        """A file that holds each stored key, at this stream's period or at one that divides it."""
        return {key: path for path, keys in reversed(self.listing().items()) for key in keys.to_pylist()}

    def listing(self) -> dict[Place, pa.Array]:
        """The keys of each file. Of several files that hold a key, the first has the least to read."""
        while True:
            with suppress(FileNotFoundError):
                return keys_of([path for path in parts_in(self.folder) if not self.stream.period % period_of(path)])

    def read(self, keys: Collection[str], files: Mapping[str, Place] | None = None) -> Iterator[tuple[str, Tokens]]:
        """The features [tokens, width] of each of `keys`, once, file by file. `files` spares a call of `locate`."""
        wanted, fruitless = set(keys), 0
        for known in self._locations(files):
            before = len(wanted)
            with suppress(FileNotFoundError):
                for path, table in rows_of(sorted({known[key] for key in wanted & known.keys()}, key=str)):
                    stride = self.stream.period // period_of(path)
                    for key, width, data in zip(
                        table["key"].to_pylist(), table["width"], table["float16"], strict=True
                    ):
                        if key in wanted and known.get(key) == path:
                            tokens = np.frombuffer(data.as_buffer(), "<f2").reshape(-1, width.as_py())
                            wanted.remove(key)
                            yield key, np.ascontiguousarray(tokens[::stride])
            if not wanted:
                return
            if (fruitless := fruitless + 1 if len(wanted) == before else 0) == LOOKS:
                raise self.lacking(len(wanted))

    def _locations(self, given: Mapping[str, Place] | None) -> Iterator[Mapping[str, Place]]:
        """Ever fresher. Once `given` files have moved, those of later shards have too, so the answer is kept."""
        if given:
            yield given
            yield _MOVED.get(self, {})
        while True:
            found = self.locate()
            if given:
                _MOVED[self] = found
            yield found

    def lacking(self, count: int) -> UserError:
        return UserError(f"{count} features are missing from {self.folder}; run the command again")


def stores_of(streams: Streams, workspace: Workspace) -> dict[str, FeatureStore]:
    return {column: FeatureStore(workspace.features, stream) for column, stream in streams.items()}
