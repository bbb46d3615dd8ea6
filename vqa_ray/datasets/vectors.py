"""Word vectors from GloVe's text files, parsed once."""

import json
import re
from collections.abc import Iterator
from io import TextIOWrapper
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vqa_ray.datasets.files import File, ambiguous, annotation_files
from vqa_ray.errors import UserError
from vqa_ray.workspace import whole_file


class Vectors(NamedTuple):
    words: list[str]
    """In the file's order, which is by frequency."""
    values: NDArray[np.float16]


def read_vectors(path: Path, width: int, cache: Path) -> Vectors:
    """Those of a text file, or of the one in a zip that is named for `width`. `cache` is a folder for this file."""
    files = annotation_files(path, ".txt")
    if not files:
        raise UserError(f"{path} holds no .txt file of word vectors")
    chosen = [file for file in files if f"{width}d" in file.words] or files
    if len(chosen) > 1:
        raise ambiguous(chosen, f"words.width={width} does not pick one of")
    words, values = (cache / f"{files.index(chosen[0])}{suffix}" for suffix in (".json", ".npy"))
    if not values.exists():
        parsed = _parse(chosen[0])
        with whole_file(words) as file:
            file.write(json.dumps(parsed.words).encode())
        with whole_file(values) as file:
            np.save(file, parsed.values)
    return Vectors(json.loads(words.read_bytes()), np.load(values, "r"))


def _parse(file: File) -> Vectors:
    words: list[str] = []

    def numbers(lines: Iterator[str]) -> Iterator[str]:
        first = next(lines, "")
        if re.fullmatch(r"\d+ \d+", first):  # word2vec and fastText state their size first.
            first = next(lines, "")
        if not (width := first.count(" ")):
            raise ValueError("a line should hold a word and its numbers, between spaces")
        for line in chain([first], lines):
            # Some of GloVe's words hold spaces.
            *word, values = line.split(" ", max(1, line.count(" ") + 1 - width))
            words.append(" ".join(word))
            yield values

    try:
        with file.open() as binary:
            lines = filter(None, (line.rstrip(" \n") for line in TextIOWrapper(binary, "utf-8-sig")))
            values = np.loadtxt(numbers(lines), np.float16, comments=None, ndmin=2)
        if not np.isfinite(values).all():
            raise ValueError("some numbers are not finite in float16")
    except ValueError as error:
        raise UserError(f"{file.name} is not a file of word vectors: {error}") from error
    return Vectors(words, values)
