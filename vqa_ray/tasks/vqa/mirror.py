"""Mirrored copies of training questions."""

import pyarrow as pa
import pyarrow.compute as pc

from vqa_ray.datasets.examples import with_column
from vqa_ray.features.keys import MIRRORED

SIDES = r"left|right|(left|right)-?(most|hand\w*|y|ward\w*)|(counter|anti)?clockwise|(north|south)?(east|west)\w*"
# A mirror also reverses writing and clock faces.
WRITING = r"sides?|direction|which (way|hand|arm|leg|foot)|says?|written|read|words?|letters?|time"
WRITING += r"|number (is|on)|names?|brands?|logos?|language|signs?"


def mirrored(examples: pa.Table) -> pa.Table:
    """Those of `examples` whose answers hold in a mirror, each about its flipped image."""

    def mentions(texts: pa.ChunkedArray, words: str) -> pa.ChunkedArray:
        return pc.match_substring_regex(texts, rf"(\b|_)({words})(\b|_)", ignore_case=True)

    answers = pc.binary_join(examples["references"], " ")
    kept = examples.filter(
        pc.invert(pc.or_(mentions(examples["question"], f"{SIDES}|{WRITING}"), mentions(answers, SIDES)))
    )
    return with_column(kept, "media_key", pc.binary_join_element_wise(kept["media_key"], MIRRORED, ""))
