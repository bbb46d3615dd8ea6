"""What a model has predicted already, so that no file is done twice."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq

from vqa_ray import __version__
from vqa_ray.config import Job
from vqa_ray.errors import UserError
from vqa_ray.features.dataset import among
from vqa_ray.features.keys import content_key
from vqa_ray.tasks.task import Prediction
from vqa_ray.tracking.registry import Version
from vqa_ray.workspace import Workspace, whole_file

SCHEMA = pa.schema({"key": pa.string(), "json": pa.string()})


@dataclass(frozen=True)
class PredictionCache:
    """Append-only, as the feature store is, so an interrupted command keeps what it has done."""

    folder: Path

    @classmethod
    def of(cls, workspace: Workspace, version: Version, job: Job, asked: pa.Table) -> Self:
        settings = job.model_dump(mode="json", exclude={"device", "precision"})
        identity = [__version__, version.source, settings, asked.to_pylist()]
        return cls(workspace.predictions / content_key(json.dumps(identity).encode())[:24])

    def append(self, predictions: pa.Table) -> None:
        with whole_file(self.folder / f"{uuid4().hex}.parquet") as file:
            pq.write_table(predictions, file)

    def read(self, keys: Collection[str]) -> dict[str, Prediction]:
        if not (keys and self.folder.exists()):
            return {}
        try:
            found = pq.read_table(self.folder, schema=SCHEMA).filter(among("key", keys))
        except pa.ArrowInvalid as error:
            raise UserError(f"{self.folder} is damaged; delete it, and its files are predicted again") from error
        return dict(zip(found["key"].to_pylist(), map(json.loads, found["json"].to_pylist()), strict=True))
