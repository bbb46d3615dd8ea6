"""Which models are served, which is each task's default, and which are kept loaded."""

import asyncio
import re
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import Event, Thread
from typing import TYPE_CHECKING, Any

from starlette.exceptions import HTTPException

from vqa_ray.errors import UserError, nearest, one_line
from vqa_ray.serving.entry import FIRST_RETRY_SECONDS, Entry, Load
from vqa_ray.serving.guards import unavailable
from vqa_ray.tasks import TASKS
from vqa_ray.tracking.registry import CHAMPION, NAME, Reference, Registry, Version

if TYPE_CHECKING:
    from vqa_ray.tracking.model import Model

MAX_ON_DEMAND = 8


class Lineup:
    """The `references`, or else every champion. Of those, only each task's default loads before it is asked for."""

    def __init__(self, registry: Registry, references: Sequence[str]) -> None:
        """Raises `UserError` if there is nothing to serve."""
        self.registry, self.named = registry, bool(references)
        self.entries: list[Entry] = []
        self.defaults: dict[str, Entry] = {}
        self._foreign: set[tuple[str, int]] = set()
        """The champions that other tools registered, by name and number."""
        self._outage: str | None = None
        self._loader = ThreadPoolExecutor(1)
        self._stopped = Event()
        for reference in dict.fromkeys(map(Reference.of, references)):
            if not (task := _task(version := registry.resolve(str(reference)))):
                raise UserError(f"{version} was not registered by vqa-ray")
            self.entries.append(Entry(reference, task))
        if not references:
            self._list_champions()
        if not self.entries:
            raise UserError("no model has a champion; run a job, promote a version, or name the versions to serve")

    def start(self, load: Load, poll_seconds: float) -> None:
        """Raises `UserError` if a named model does not load, or none does."""
        self.load = load
        self._loader.submit(self.refresh).result()
        lacking = [entry.error for entry in self.entries if entry.error and not entry.model]
        if lacking and (self.named or not any(entry.model for entry in self.entries)):
            raise UserError(lacking[0])
        Thread(target=self._poll, args=[poll_seconds], daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def refresh(self) -> None:
        if not self.named:
            try:
                self._list_champions()
                self._outage = None
            except Exception as error:
                self._outage = one_line(error)
        preferred: dict[str, Entry] = {}
        for entry in sorted(self.entries, key=_rank):
            preferred.setdefault(entry.task, entry)
        for entry in self.entries:
            if self.named or entry.model or entry is preferred[entry.task]:
                entry.follow(self.registry, self.load)
        self.defaults = {
            task: entry if entry.model else self.defaults.get(task, entry) for task, entry in preferred.items()
        }

    def describe(self) -> list[dict[str, Any]]:
        return [entry.describe() | {"default": entry in self.defaults.values()} for entry in self.entries]

    async def model(self, tasks: Sequence[str], name: str | None) -> Model:
        """The default for one of `tasks`, or the one of that `name`. Raises `HTTPException`."""
        entry = self._find(tasks, name)
        entry.used = time.monotonic()
        if not (model := entry.model) and not self._outage:  # Waiting for a registry that hangs would fill the replica.
            if not entry.demand or entry.demand.done():
                entry.demand = self._loader.submit(self._demand, entry)
            await asyncio.shield(asyncio.wrap_future(entry.demand))
        if not (model := model or entry.model):
            raise unavailable(str(self._outage or entry.error), FIRST_RETRY_SECONDS)
        return model

    def _find(self, tasks: Sequence[str], name: str | None) -> Entry:
        if not (default := next(filter(None, map(self.defaults.get, tasks)), None)):
            raise HTTPException(404, f"no {' or '.join(tasks)} model is served")
        if not name:
            return default
        names: dict[str, Entry] = {}
        for entry in (entry for entry in self.entries if entry.task in tasks):
            names[str(entry.reference)] = entry
            if entry.reference.alias == CHAMPION or entry.reference.name not in names:
                names[entry.reference.name] = entry
            names.setdefault(
                model.version if (model := entry.model) else f"{entry.reference.name}/{entry.listed}", entry
            )
        if name not in names:
            raise HTTPException(404, f"{name[:200]} is not served for {default.task}; {nearest(name[:200], names)}")
        return names[name]

    def _demand(self, entry: Entry) -> None:
        if not entry.model:
            entry.follow(self.registry, self.load)
            others = [other for other in self.entries if other.model and other not in (entry, *self.defaults.values())]
            if entry.model and len(others) >= MAX_ON_DEMAND:
                min(others, key=lambda other: other.used).unload()

    def _list_champions(self) -> None:
        """In the registry's order, so that all replicas have the same defaults."""
        known, entries = {entry.reference.name: entry for entry in self.entries}, []
        for name, number in self.registry.champions().items():
            if entry := known.pop(name, None) or self._new_entry(name, number):
                if entry.listed != number and not entry.model:
                    entry.error = None
                entry.listed = number
                entries.append(entry)
        self.entries = [*entries, *(entry for entry in known.values() if entry in self.defaults.values())]

    def _new_entry(self, name: str, number: int) -> Entry | None:
        if (name, number) not in self._foreign and (version := self.registry.version(name, number)):
            if re.fullmatch(NAME, name) and (task := _task(version)):
                return Entry(Reference.of(name), task)
            self._foreign.add((name, number))
        return None

    def _poll(self, seconds: float) -> None:
        while not self._stopped.wait(seconds):
            self._loader.submit(self.refresh).result()


def _rank(entry: Entry) -> tuple[bool, bool]:
    """A task prefers the champion of its own name, then any version of that name."""
    return entry.reference != Reference.of(entry.task), entry.reference.name != entry.task


def _task(version: Version) -> str | None:
    task = version.tags.get("task", version.name)
    return task if task in TASKS else None
