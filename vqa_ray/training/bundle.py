"""A trained model as one folder. Evaluation, `predict`, Serve and MLflow all load it from here."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from vqa_ray.config import Job, Split
from vqa_ray.datasets.examples import MAX_TEXT_CHARACTERS
from vqa_ray.devices import local_device
from vqa_ray.encoders.weights import Weights
from vqa_ray.errors import UserError
from vqa_ray.features.index import Index
from vqa_ray.features.stream import Stream, Streams
from vqa_ray.tasks import TASKS, task_class
from vqa_ray.tasks.task import Searchable, Shapes, Task
from vqa_ray.training.state import apart

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Bundle:
    job: Job
    task: Task
    model: nn.Module
    shapes: Shapes
    streams: Streams
    media: pa.Table
    """The `media_key` and `split` of each file that the job had."""
    index: Index | None = None
    """Of those files, if the task is `Searchable`."""

    @property
    def searchable(self) -> Searchable:
        assert isinstance(self.task, Searchable)
        return self.task

    @property
    def searched(self) -> Index:
        assert self.index
        return self.index

    def query(self, text: str) -> Tensor:
        """What to ask an index for `text`. Raises `UserError`."""
        if len(text) > MAX_TEXT_CHARACTERS:
            raise UserError(f"the query is past the limit of {MAX_TEXT_CHARACTERS} characters")
        return self.searchable.query(self.model, text.encode(errors="replace").decode())

    def media_keys(self, split: Split | None = None) -> set[str]:
        media = self.media.filter(pc.field("split") == split) if split else self.media
        return set(media["media_key"].to_pylist())

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        encoders = {name: asdict(stream.weights.copied(folder)) for name, stream in self.streams.items()}
        manifest = {
            "format": FORMAT_VERSION,
            "job": self.job.model_dump(mode="json"),
            "shapes": self.shapes,
            "encoders": encoders,
        }
        (folder / "bundle.json").write_text(json.dumps(manifest, indent=2))
        save_file(apart(self.model.state_dict()), folder / "weights.safetensors")
        pq.write_table(self.media, folder / "media.parquet")
        self.task.save(folder)
        if self.index:
            self.index.save(folder)

    @classmethod
    def load(cls, folder: Path, gpu: bool = False) -> Self:
        manifest = json.loads((folder / "bundle.json").read_bytes())
        if manifest["format"] > FORMAT_VERSION:
            raise UserError(f"the bundle has format {manifest['format']}, from a newer vqa-ray; upgrade to load it")
        job = TASKS[manifest["job"]["task"]][manifest["job"]["architecture"]].model_validate(manifest["job"])
        weights = {name: Weights.of(saved, folder) for name, saved in manifest["encoders"].items()}
        streams = {name: Stream(settings, weights[name]) for name, settings in job.streams.items()}
        task = task_class(job).load(job, folder)
        model = task.build_model(manifest["shapes"])
        model.load_state_dict(load_file(folder / "weights.safetensors"))
        model.to(local_device(gpu)).eval()
        index = Index.load(folder) if isinstance(task, Searchable) else None
        return cls(job, task, model, manifest["shapes"], streams, pq.read_table(folder / "media.parquet"), index)
