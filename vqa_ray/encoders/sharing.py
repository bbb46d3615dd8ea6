"""One copy of each frozen model in a process, for as long as anything uses it."""

from collections.abc import Callable, Hashable
from typing import Any
from weakref import WeakValueDictionary

_LOADED: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()


def shared[T](key: Hashable, load: Callable[[], T]) -> T:
    if (found := _LOADED.get(key)) is None:
        found = _LOADED[key] = load()
    return found
