"""How a caption divides into words."""

import re
from unicodedata import normalize

# Angle brackets are among them, so no text can spell a special token.
MARKS = r"""-'.,:!?;"`“”„«»¿¡…–—<>()\[\]{}。，、：！？；（）「」『』《》【】"""  # noqa: RUF001
# Marks stay within a number or a word, as in 3.5, 10:30, t-shirt and man's.
PUNCTUATION = re.compile(rf"[{MARKS}](?!(?<=\d[.,:])\d|(?<=\w[-'])\w)")
UNSPACED = r"[\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff]"
"""Kana and Chinese characters, which are written with no spaces between words."""


def words(text: str) -> list[str]:
    """Lower-cased and split at white space, without punctuation."""
    text = normalize("NFC", text).lower().replace("’", "'").replace("‘", "'")  # noqa: RUF001
    return PUNCTUATION.sub(" ", text).split()


def caption_words(caption: str) -> list[str]:
    """What a caption model reads and writes. Each `UNSPACED` character is one, or a whole sentence would be."""
    found = words(caption)
    return found if caption.isascii() else re.sub(UNSPACED, r" \g<0> ", " ".join(found)).split()


def sentence(spaced: str) -> str:
    """From `caption_words` with spaces between them, to the text as people write it."""
    return re.sub(f"(?<={UNSPACED}) (?={UNSPACED})", "", " ".join(spaced.split()))


def terms(caption: str) -> list[str]:
    """What is scored. An ending such as the s of man's counts by itself, as in the COCO evaluation."""
    return caption_words(caption.replace("'", " ").replace("’", " "))  # noqa: RUF001
