"""The words of a caption that could be tags."""

import re
from functools import lru_cache
from itertools import chain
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
    can cannot could will would shall should may might must ll re ve
    and or but nor so as if than then because while whilst when where how why also very too just only yet
    about above across after against along alongside among amongst around at atop before behind below beneath
    beside besides between by down during for from front in inside into like near nearby next of off on onto out
    outside over past through to toward towards under underneath until up upon with within without
    """.split()  # noqa: SIM905
)
BREAK = re.compile(r"[^\w-]|_|(?<!^[a-z])-")
LAST_LATIN = "\u024f"


def content_words(text: str) -> list[str]:
    """In lower case, less stop words, numbers and lone Latin letters. A hyphen ends a word, but for that of x-ray."""
    return [word for token in text.split() for word in _of_token(token)]


@lru_cache(maxsize=2**16)
def _of_token(token: str) -> tuple[str, ...]:
    parts = (BREAK.sub(_space, word).split() for word in words(token) if not word.endswith("n't"))
    return tuple(
        word
        for word in chain.from_iterable(parts)
        if word not in STOP_WORDS and any(map(str.isalpha, word)) and (len(word) > 1 or word > LAST_LATIN)
    )


def _space(mark: re.Match[str]) -> str:
    """Hindi's vowel signs and Persian's non-joiner are parts of words, though they are no letters."""
    return mark[0] if category(mark[0])[0] == "M" or mark[0] in "\u200c\u200d" else " "
