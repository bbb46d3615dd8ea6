"""How a caption divides into words."""

import re
from unicodedata import normalize

# Marks stay within a number or a word, as in 3.5, 10:30, t-shirt and man's.
# Angle brackets go, so no text can spell a special token.
PUNCTUATION = re.compile(r"""[-'.,:!?;"`“”…–—<>()\[\]{}](?!(?<=\d[.,:])\d|(?<=\w[-'])\w)""")  # noqa: RUF001


def words(caption: str) -> list[str]:
    """What a model reads and writes: lower-cased and split at white space, without punctuation."""
    text = normalize("NFC", caption).lower().replace("’", "'").replace("‘", "'")  # noqa: RUF001
    return PUNCTUATION.sub(" ", text).split()


def terms(caption: str) -> list[str]:
    """What is scored. An ending such as the s of man's counts by itself, as in the COCO evaluation."""
    return words(caption.replace("'", " ").replace("’", " "))  # noqa: RUF001
