"""A registered version, loaded in this process: the Python API, and what a replica serves."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from vqa_ray.errors import UserError
from vqa_ray.media.files import read_media
from vqa_ray.storage import place
from vqa_ray.tasks.task import Prediction
from vqa_ray.tracking.registry import Registry, Version, loading
from vqa_ray.training.bundle import Bundle
from vqa_ray.training.predictor import Predictor, Query
from vqa_ray.workspace import Workspace


class Model:
    def __init__(self, version: str, bundle: Bundle) -> None:
        self.version = version
        self.bundle = bundle
        self.predictor = Predictor(bundle)
        # Held, so that no search waits for them to load.
        readers = bundle.searchable.readers if bundle.index else []
        self._readers = [stream.encoder(False, bundle.job.precision) for stream in readers]

    @classmethod
    def load(cls, registry: Registry, version: Version, gpu: bool) -> Self:
        """Raises `UserError` unless it also predicts. From then on it needs neither the registry nor its files."""
        with loading(version), TemporaryDirectory(prefix="vqa-ray-") as folder:
            model = cls(str(version), Bundle.load(registry.download(version, Path(folder)), gpu))
            model.predictor.check()
            with suppress(UserError):  # It may have no index, or know neither word.
                model.search("first query")
        return model

    def predict(
        self,
        media: str | os.PathLike[str] | bytes,
        question: str | None = None,
        choices: Sequence[str] | None = None,
        captions: Sequence[str] | None = None,
    ) -> Prediction:
        """What the task's endpoint answers for a file, given by its path or its bytes."""
        if isinstance(media, str | os.PathLike):
            media = read_media(place(media).expanduser())
        return self.predictor(bytes(media), Query(question, choices, captions)) | {"model": self.version}

    def search(self, text: str, top: int = 10) -> dict[str, Any]:
        """What `/search` answers."""
        if not self.bundle.index:
            raise UserError(f"{self.version} is a {self.bundle.job.task} model, which cannot search")
        if top < 1:
            raise UserError("top must be at least 1")
        found = self.bundle.index.nearest(self.bundle.query(text), top)
        # Where a server keeps its files is no client's business.
        results = [{"media": item["media"], "score": item["score"]} for item in found]
        return {"query": text, "results": results, "model": self.version}


def load_model(reference: str, workspace: str | os.PathLike[str] | None = None, gpu: bool = True) -> Model:
    """The model that `name`, `name@alias` or `name/3` means now, on a GPU if there is one and `gpu` allows."""
    registry = Registry(Workspace.at(workspace))
    return Model.load(registry, registry.resolve(reference), gpu)


def load_bundle(registry: Registry, version: Version, gpu: bool) -> Bundle:
    with loading(version):
        return Bundle.load(registry.download(version), gpu)
