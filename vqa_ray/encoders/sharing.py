"""One copy of each frozen model in a process, for as long as anything uses it."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

_LOADED: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()


def shared(key: Hashable, load: Callable[[], T]) -> T:
    if (found := _LOADED.get(key)) is None:
        found = _LOADED[key] = load()
    return found
