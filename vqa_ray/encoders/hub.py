"""Downloads from the Hugging Face hub, and says why one fails."""

from contextlib import suppress
from functools import cache
from pathlib import Path

from huggingface_hub import constants, errors, hf_hub_download, try_to_load_from_cache

from vqa_ray.errors import StorageError, UserError
from vqa_ray.progress import say


class NoSuchFile(UserError):
    """The repository is there, and lacks it."""


def download(repository: str, name: str, revision: str | None) -> Path:
    """The cached revision comes first, so that an edit on the hub never re-encodes a data set."""
    encoder = f"the encoder {repository}"
    try:
        return _cached(repository, name, revision) or Path(hf_hub_download(repository, name, revision=revision))
    except errors.GatedRepoError as error:
        raise UserError(f"{encoder} is gated; accept its terms on the hub, and set HF_TOKEN") from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise UserError(f"{encoder} is not a folder or a model on the hub; a private one needs HF_TOKEN") from error
    except errors.RevisionNotFoundError as error:
        raise UserError(f"{encoder} has no revision {revision}") from error
    except errors.RemoteEntryNotFoundError as error:
        raise NoSuchFile(f"{encoder} has no {name}") from error
    except Exception as error:  # The hub's two transports share no class of error.
        raise StorageError(f"{encoder} cannot be downloaded: {error.__cause__ or error}") from error


def download_weights(repository: str, commit: str) -> None:
    """Ahead of transformers, which reports a download that fails as a file that does not exist."""
    if not _has_weights(repository, commit):
        announce(repository, commit)
        with suppress(NoSuchFile):  # The library knows their other names.
            download(repository, "model.safetensors", commit)


@cache
def announce(repository: str, commit: str) -> None:
    if not _has_weights(repository, commit):
        say(f"{repository} is not in {constants.HF_HUB_CACHE} yet; its first use downloads it, which can take minutes")


def _has_weights(repository: str, commit: str) -> bool:
    config = _cached(repository, "config.json", commit)
    return bool(config and any(file.suffix in (".safetensors", ".bin") for file in config.parent.iterdir()))


def _cached(repository: str, name: str, revision: str | None) -> Path | None:
    found = try_to_load_from_cache(repository, name, revision=revision)
    return Path(found) if isinstance(found, str) else None
