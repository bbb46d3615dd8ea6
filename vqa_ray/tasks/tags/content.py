"""The words of a caption that could be tags."""

import re
from functools import lru_cache
from unicodedata import category

from vqa_ray.tasks.words import words

STOP_WORDS = frozenset(
    """
    an the this that these those some any each every all both either neither no not other others another such same
    own several many much more most few lot lots
    one two three four five six seven eight nine ten
    me my mine we us our you your he him his she her hers it its they them their theirs
    himself herself itself themselves someone somebody something anyone anything everyone everything nothing
    who whom whose which what there here
    am is are was were be been being has have had having do does did doing
    can cannot could will would shall should may might must
    don doesn didn isn aren wasn weren hasn haven couldn wouldn ll re ve
    and or but nor so as if than then because while whilst when where how why also very too just only yet
    about above across after against along alongside among amongst around at atop before behind below beneath
    beside besides between by down during for from front in inside into like near nearby next of off on onto out
    outside over past through to toward towards under underneath until up upon with within without
    """.split()  # noqa: SIM905
)


def content_words(text: str) -> list[str]:
    """In lower case, less stop words, numbers and lone Latin letters. A hyphen or an apostrophe ends a word."""
    return [word for token in text.split() for word in _of_token(token)]


@lru_cache(maxsize=2**16)
def _of_token(token: str) -> tuple[str, ...]:
    # By category, since \w would break a Hindi word at each of its vowel signs.
    spaced = re.sub(r"\W|_", lambda mark: mark[0] if category(mark[0])[0] == "M" else " ", " ".join(words(token)))
    return tuple(
        word
        for word in spaced.split()
        if word not in STOP_WORDS and any(map(str.isalpha, word)) and (len(word) > 1 or word > "\u024f")
    )
