"""Stable splits that never share a file."""

import hashlib
from collections.abc import Sequence

from vqa_ray.config import Data, Split

HELD_OUT: dict[Split, int] = {"train": 0, "val": 1, "test": 2}


def assign_splits(
    keys: Sequence[str], given: Sequence[Split | None], data: Data, carve: bool, groups: Sequence[str | None] = ()
) -> list[Split | None]:
    """The split of each example, from its media's content `key`, the split that it was `given`, and any group.

    What the annotations leave open follows a hash of the key or group, so a file keeps its side as the labels grow.
    Where they put the same bytes in two splits, the more held-out one keeps them and the other gets None.
    To `carve` is to take the validation split out of the given training split.
    """
    joined = _joined(keys, groups)
    units = [joined.get(key, key) for key in keys]
    own, shared = _most_held_out(keys, given), _most_held_out(units, given)
    sides = [own.get(key) or shared.get(unit) for key, unit in zip(keys, units, strict=True)]
    is_open = [side is None or (side == "train" and carve) for side in sides]
    draws = {unit: _draw(unit, data.split_seed) for unit in {u for u, o in zip(units, is_open, strict=True) if o}}
    # A few dozen files may all miss the validation split, without which nothing can be trained.
    lowest = min(draws.values()) if carve and len(draws) > 2 else 0

    def assign(unit: str, split: Split | None, side: Split | None, is_open: bool) -> Split | None:
        if split and split != side:
            return None
        if not is_open:
            return side
        if draws[unit] < data.val_share or draws[unit] == lowest:
            return "val"
        return "test" if side is None and draws[unit] >= 1 - data.test_share else "train"

    return list(map(assign, units, given, sides, is_open, strict=True))


def _draw(unit: str, seed: int) -> float:
    return int.from_bytes(hashlib.sha256(f"{seed}:{unit}".encode()).digest()[:8]) / 2**64


def _most_held_out(names: Sequence[str], given: Sequence[Split | None]) -> dict[str, Split]:
    sides: dict[str, Split] = {}
    for name, split in zip(names, given, strict=True):
        if split:
            sides[name] = max(split, sides.get(name, split), key=HELD_OUT.__getitem__)
    return sides


def _joined(keys: Sequence[str], groups: Sequence[str | None]) -> dict[str, str]:
    """The group of each key that has one. Groups that hold the same bytes are one, under the first of their names."""
    first, parents = dict[str, str](), dict[str, str]()

    def root(group: str) -> str:
        while (parent := parents.setdefault(group, group)) != group:
            parents[group] = group = parents[parent]
        return group

    for key, group in zip(keys, groups, strict=False):
        if group:
            low, high = sorted([root(group), root(first.setdefault(key, group))])
            parents[high] = low
    return {key: root(group) for key, group in first.items()}
