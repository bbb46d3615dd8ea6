"""Word vectors from GloVe's and word2vec's files, parsed once."""

import json
import re
from collections.abc import Iterator
from io import TextIOWrapper
from itertools import chain
from pathlib import Path
from typing import IO, NamedTuple
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from vqa_ray.datasets.files import File, ambiguous, annotation_files
from vqa_ray.errors import UserError
from vqa_ray.storage import Place
from vqa_ray.storage.files import whole_file, write_json

MAX_WIDTH = 16_384
MAX_WORD_BYTES = 1024
TABLE_WORDS = 400_000


class Vectors(NamedTuple):
    words: list[str]
    """In the file's order, which is by frequency."""
    values: NDArray[np.float16]


def read_vectors(path: Place, width: int, cache: Path) -> Vectors:
    """Those of a file, or of the one in a zip that is named for `width`. `cache` is a folder for this file."""
    if not (files := annotation_files(path, (".txt", ".vec", ".bin"))):
        raise UserError(f"{path} holds no .txt, .vec or .bin file of word vectors")
    chosen = [file for file in files if f"{width}d" in file.words] or files
    if len(chosen) > 1:
        raise ambiguous(chosen, f"words.width={width} does not pick one of")
    words, values = (cache / f"{files.index(chosen[0])}{suffix}" for suffix in (".json", ".npy"))
    if not values.exists():
        parsed = _parse(chosen[0])
        write_json(words, parsed.words)
        with whole_file(values) as file:
            np.save(file, parsed.values)
    return Vectors(json.loads(words.read_bytes()), np.load(values, "r"))


def write_table(vectors: Vectors, folder: Path) -> None:
    """The commonest single words, in lower case, as `encoders.words` reads them."""
    rows: dict[str, int] = {}
    for row, word in enumerate(vectors.words):
        if (key := normalize("NFC", word).lower()) in rows:
            # word2vec keeps case, and Bush is not a bush.
            rows[key] = row if word == key != vectors.words[rows[key]] else rows[key]
        elif len(rows) < TABLE_WORDS and not re.search(r"[\s_]", key):
            rows[key] = row
    with whole_file(folder / "vectors.npy") as file:
        np.save(file, vectors.values[list(rows.values())])
    write_json(folder / "words.json", list(rows))


def _parse(file: File) -> Vectors:
    try:
        with file.open() as binary, np.errstate(over="ignore", invalid="ignore"):
            is_binary = file.name.name.lower().endswith((".bin", ".bin.gz"))
            vectors = _binary(binary) if is_binary else _text(binary)
        if not np.isfinite(vectors.values).all():
            raise ValueError("some numbers are not finite in float16")
    except ValueError as error:
        raise UserError(f"{file.name} is not a file of word vectors: {error}") from error
    return vectors


def _binary(file: IO[bytes]) -> Vectors:
    """A line with the two sizes, then each word, a space, and its numbers in float32."""
    sizes = re.fullmatch(rb"\s*([1-9]\d*) ([1-9]\d*)\s*", file.readline(64))
    if not sizes or (width := int(sizes[2])) > MAX_WIDTH:
        raise ValueError("a .bin file should start as word2vec's do, with its numbers of words and dimensions")
    words, values = [], bytearray()
    for row in range(int(sizes[1])):
        word = bytearray()
        while (byte := file.read(1)) not in b" " and len(word) < MAX_WORD_BYTES:
            word += byte
        if byte != b" " or len(numbers := file.read(4 * width)) < 4 * width:
            raise ValueError(f"it is cut short or damaged at word {row + 1}")
        words.append(word.lstrip(b"\n").decode(errors="replace"))  # word2vec cuts long words mid-character.
        values += np.frombuffer(numbers, "<f4").astype(np.float16).tobytes()
    if file.read(64).strip():
        raise ValueError("it holds more than its first line says, as a text file would")
    return Vectors(words, np.frombuffer(values, np.float16).reshape(-1, width))


def _text(file: IO[bytes]) -> Vectors:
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

    with TextIOWrapper(file, "utf-8-sig") as text:
        lines = filter(None, (line.rstrip(" \n") for line in text))
        return Vectors(words, np.loadtxt(numbers(lines), np.float16, comments=None, ndmin=2))
