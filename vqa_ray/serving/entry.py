"""One served model. It follows its alias, and is replaced only by a version that has loaded and predicted."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from vqa_ray.errors import UserError, one_line
from vqa_ray.tracking.registry import CHAMPION, Reference, Registry, Version

if TYPE_CHECKING:
    from vqa_ray.tracking.model import Model

FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 5, 600

Load = Callable[[Version], "Model"]


@dataclass(frozen=True)
class Failure:
    """A version that did not load `at` some time, and is not tried again for `pause` seconds."""

    version: Version
    reason: str
    at: float
    pause: float


@dataclass(eq=False)
class Entry:
    reference: Reference
    task: str
    model: Model | None = None
    error: str | None = None
    """Why `model` may not be what the reference means now."""
    listed: int | None = None
    """The champion's number, which is known before it loads."""
    used: float = 0
    """When a request last named it."""
    demand: Future[None] | None = None
    """The loading that requests wait for."""
    _loaded: Version | None = None
    _failure: Failure | None = None

    def follow(self, registry: Registry, load: Load) -> None:
        try:
            self._take(registry.resolve(str(self.reference)), registry, load)
            self.error = None
        except Exception as error:  # A registry can fail in any way, and serving goes on.
            self.error = one_line(error)

    def describe(self) -> dict[str, Any]:
        version, fit = (model.version, model.bundle.job.features.fit) if (model := self.model) else (None, None)
        return {"name": str(self.reference), "task": self.task, "model": version, "fit": fit, "error": self.error}

    def unload(self) -> None:
        self.model = self._loaded = None

    def _take(self, version: Version, registry: Registry, load: Load) -> None:
        if version == self._loaded:
            return
        champion = self.reference.alias == CHAMPION
        failure = self._failure if self._failure and self._failure.version == version else None
        if failure and time.monotonic() < failure.at + failure.pause:
            raise UserError(failure.reason)
        try:
            self._load(version, load)
        except UserError as error:
            pause = min(2 * failure.pause, LAST_RETRY_SECONDS) if failure else FIRST_RETRY_SECONDS
            self._failure = Failure(version, str(error), time.monotonic(), pause)
            # So that a new replica serves what the older ones have kept.
            for former in registry.former_champions(version) if champion and not self.model else ():
                with suppress(UserError):
                    self._load(former, load)
                    break
            raise
        if champion:
            with suppress(UserError):  # This server may only read.
                registry.record_champion(version.name)

    def _load(self, version: Version, load: Load) -> None:
        if (task := (model := load(version)).bundle.job.task) != self.task:
            raise UserError(f"{version} is a {task} model, and cannot take over /{self.task}")
        self.model, self._loaded = model, version
