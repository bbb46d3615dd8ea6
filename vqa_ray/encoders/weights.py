"""Pins an encoder's name or folder to exact weights."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from vqa_ray.errors import UserError


@dataclass(frozen=True)
class Weights:
    source: str
    """A hub repository, or an absolute folder."""
    revision: str
    """The repository's commit, or a hash of the folder's files."""
    library: Literal["timm", "transformers"]
    family: str | None = None
    """transformers' `model_type`."""

    @property
    def has_text_tower(self) -> bool:
        """Whether it also encodes phrases, into the space of its frames' summaries."""
        return self.family == "siglip"

    @property
    def local(self) -> bool:
        return Path(self.source).is_absolute()

    def files(self) -> list[Path]:
        """What a local encoder consists of."""
        return _files(Path(self.source))


def pin(name: str) -> Weights:
    """The weights that `name` means now: a folder, `owner/model[@revision]`, or a timm model's name."""
    folder = Path(name).expanduser()
    if folder.is_dir() or name.startswith(("/", ".", "~")):
        config = folder / "config.json"
        if not config.is_file():
            raise UserError(f"the encoder {name} is not a folder with a config.json")
        source, revision = str(folder.resolve()), _hash(_files(folder))
    else:
        repository, _, wanted = name.partition("@")
        source = repository if "/" in repository else _timm_repository(repository)
        config = _hub_config(source, wanted or None)
        revision = config.parent.name
    try:
        described = json.loads(config.read_bytes())
    except ValueError as error:
        raise UserError(f"{config} is not valid JSON: {error}") from error
    library = "timm" if "architecture" in described else "transformers"
    return Weights(source, revision, library, described.get("model_type"))  # type: ignore[arg-type]


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_file() and not path.name.startswith("."))


def _hash(files: list[Path]) -> str:
    total = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            total.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()


def _timm_repository(name: str) -> str:
    import timm

    known = name in timm.list_pretrained() or (timm.is_model(name) and "." not in name)
    if known and (repository := timm.get_pretrained_cfg(name).hf_hub_id):
        return str(repository)
    raise UserError(f"the encoder {name} is not a folder, a timm model or a hub name like owner/model")


def _hub_config(repository: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        # The cached revision comes first, so that an edit on the hub never re-encodes a data set.
        cached = try_to_load_from_cache(repository, "config.json", revision=revision)
        return Path(
            cached if isinstance(cached, str) else hf_hub_download(repository, "config.json", revision=revision)
        )
    except (OSError, ValueError) as error:
        reason = str(error).strip().splitlines()[0]
        raise UserError(f"the encoder {repository} is not a folder, and the hub does not give it: {reason}") from error
