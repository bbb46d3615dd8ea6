"""Stable splits that never share a file."""

import hashlib
from collections.abc import Sequence
from functools import cache

from vqa_ray.config import Data, Split

HELD_OUT: dict[Split, int] = {"train": 0, "val": 1, "test": 2}


def assign_splits(keys: Sequence[str], given: Sequence[Split | None], data: Data, carve: bool) -> list[Split | None]:
    """The split of each example, from its media's content `key` and the split that it was `given`.

    What the annotations leave open follows a hash of the key, so a file keeps its side as the labels grow.
    Where they put the same bytes in two splits, the more held-out one keeps them and the other gets None.
    To `carve` is to take the validation split out of the given training split.
    """
    sides: dict[str, Split] = {}
    for key, split in zip(keys, given, strict=True):
        if split:
            sides[key] = max(split, sides.get(key, split), key=HELD_OUT.__getitem__)

    @cache
    def assign(key: str, split: Split | None) -> Split | None:
        side = sides.get(key)
        if split and split != side:
            return None
        if side is None or (side == "train" and carve):
            digest = hashlib.sha256(f"{data.split_seed}:{key}".encode()).digest()
            draw = int.from_bytes(digest[:8]) / 2**64
            if draw < data.val_share:
                return "val"
            return "test" if side is None and draw >= 1 - data.test_share else "train"
        return side

    return [assign(key, split) for key, split in zip(keys, given, strict=True)]
