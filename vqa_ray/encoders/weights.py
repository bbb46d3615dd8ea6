"""Pins an encoder's name or folder to exact weights."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

from vqa_ray.errors import UserError
from vqa_ray.storage import Place, S3Path, place
from vqa_ray.storage.copies import copy_folder, local_copy
from vqa_ray.storage.files import write_bytes


@dataclass(frozen=True)
class Weights:
    source: str
    """A hub repository, or an absolute folder."""
    revision: str
    """The repository's commit, or a hash of the folder's files."""
    library: Literal["timm", "transformers", "vqa-ray"]
    family: str | None = None
    """transformers' `model_type`, or `bundle` for a model of our own."""
    picture: str | None = None
    """For a generator of captions, the `ImageFeatures` that it reads, as JSON."""
    reader: Weights | None = None
    """For a generator of captions, the encoder of its texts."""
    copy: str | None = field(default=None, compare=False)
    """Where in a bucket other nodes find a local folder's files."""

    @property
    def has_text_tower(self) -> bool:
        """Whether it also encodes phrases, into the space of its frames' summaries."""
        return self.family == "siglip"

    @property
    def local(self) -> bool:
        return Path(self.source).is_absolute()

    def published(self, encoders: Place) -> Self:
        """With any local files copied under `encoders`, if that is in a bucket."""
        if not isinstance(encoders, S3Path):
            return self
        published = replace(self, reader=self.reader and self.reader.published(encoders))
        if self.copy or not self.local:
            return published
        folder, marker = encoders / self.revision[:24], encoders / f"{self.revision[:24]}.whole"
        if not marker.is_file():
            copy_folder(Path(self.source), folder, list(_files(Path(self.source))))
            write_bytes(marker, b"")
        return replace(published, copy=str(folder))

    def fetched(self) -> Self:
        """With a `source` that this node has."""
        fetched = replace(self, reader=self.reader and self.reader.fetched())
        if not self.copy or self.is_intact:
            return fetched
        return replace(fetched, source=str(_on_disk(self.copy)), copy=None)

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Around a library's reading of them."""
        from vqa_ray.encoders import hub

        if not self.local:
            hub.download_weights(self.source, self.revision)
        try:
            yield
        except Exception as error:  # Any folder can be named here, and each library fails on it in its own way.
            raise UserError(f"the encoder {self.source} cannot be loaded: {str(error)[:400]}") from error

    @property
    def is_intact(self) -> bool:
        """Whether `source` gives these very weights here."""
        return not self.local or _hash(_files(Path(self.source)), Path(self.source)) == self.revision

    def copied(self, bundle: Path) -> Self:
        """With any local files copied into `bundle`: no hub can supply them, and their folder may change."""
        copied = replace(self, reader=self.reader and self.reader.copied(bundle))
        if not self.local:
            return copied
        folder = f"./encoders/{self.revision[:24]}"
        for file in _files(source := Path(self.fetched().source)):
            copy = bundle / folder / file.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        return replace(copied, source=folder, copy=None)

    @classmethod
    def of(cls, saved: dict[str, Any], bundle: Path = Path()) -> Self:
        """From its fields, and any `bundle` that it was `copied` into."""
        source = str((bundle / saved["source"]).resolve()) if saved["source"].startswith("./") else saved["source"]
        return replace(cls(**saved), source=source, reader=saved["reader"] and cls.of(saved["reader"], bundle))

    @classmethod
    def of_table(cls, folder: Path) -> Self:
        """Those of a folder of word vectors."""
        return cls(str(folder), _hash(_files(folder), folder), "vqa-ray")


def pin(name: str, converted: Path | None = None) -> Weights:
    """The weights that `name` means now: a folder, `s3://…`, `owner/model[@revision]`, or a timm model's name.

    Given a folder for what is `converted`, it can also be a checkpoint file.
    """
    folder = _on_disk(name)
    if converted and folder.is_file():
        file, folder = folder, converted / _hash([folder], folder.parent)[:24]
        if not (folder / "config.json").exists():
            from vqa_ray.encoders.checkpoint import convert

            convert(file, folder)
    if (folder / "bundle.json").is_file():
        return _pin_bundle(folder)
    if folder.is_dir() or name.startswith(("/", ".", "~", "s3://")):
        config = folder / "config.json"
        if not config.is_file():
            raise UserError(f"the encoder {name} is not a checkpoint file, or a folder with a config.json")
        source, revision = str(folder.resolve()), _hash(_files(folder), folder)
    else:
        from vqa_ray.encoders import hub

        repository, _, wanted = name.partition("@")
        source = repository if "/" in repository else _timm_repository(repository)
        config = hub.download(source, "config.json", wanted or None)
        revision = config.parent.name
        hub.announce(source, revision)  # Here too, as nobody reads what a worker prints.
    try:
        described = json.loads(config.read_bytes())
    except ValueError as error:
        raise UserError(f"{config} is not valid JSON: {error}") from error
    library = "timm" if "architecture" in described else "transformers"
    family, picture = described.get("model_type"), None
    if family == "blip":
        picture = json.dumps({"size": described.get("vision_config", {}).get("image_size", 384)})
    return Weights(source, revision, library, family, picture)  # type: ignore[arg-type]


def _on_disk(name: str) -> Path:
    return local_copy(path) if isinstance(path := place(name), S3Path) else path.expanduser()


def _pin_bundle(folder: Path) -> Weights:
    job = json.loads((folder / "bundle.json").read_bytes())["job"]
    if job["task"] != "caption":
        raise UserError(f"{job['name']} is a {job['task']} model, and writes no captions")
    revision = _hash(_files(folder), folder)
    return Weights(str(folder.resolve()), revision, "vqa-ray", "bundle", json.dumps(job["features"]))


def _files(folder: Path) -> list[Path]:
    paths = folder.glob("**/[!.]*" if (folder / "bundle.json").is_file() else "[!.]*")
    return sorted(path for path in paths if path.is_file())


def _hash(files: list[Path], folder: Path) -> str:
    total = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            total.update(bytes(path.relative_to(folder)) + hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()


def _timm_repository(name: str) -> str:
    import timm

    known = name in timm.list_pretrained() or (timm.is_model(name) and "." not in name)
    if known and (repository := timm.get_pretrained_cfg(name).hf_hub_id):
        return str(repository)
    raise UserError(f"the encoder {name} is not a folder, a timm model or a hub name like owner/model")
