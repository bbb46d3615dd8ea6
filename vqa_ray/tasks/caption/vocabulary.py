"""The words that a caption model reads and writes."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from tokenizers.pre_tokenizers import WhitespaceSplit
from tokenizers.trainers import WordLevelTrainer

from vqa_ray.errors import UserError
from vqa_ray.tasks.caption.settings import Vocabulary

SPECIALS = ["<unk>", "<start>", "<end>"]
UNKNOWN, START, END = range(3)

# Marks between digits stay, as in 3.5 and 10:30. Angle brackets go, so no text can spell a special token.
PUNCTUATION = re.compile(r'[!?;"“”<>]|(?<!\d)[.,:]|[.,:](?!\d)')


def words(caption: str) -> list[str]:
    """Lower-cased and split at white space, without sentence punctuation."""
    return PUNCTUATION.sub(" ", caption.lower()).split()


def fit_tokenizer(captions: Iterable[str], settings: Vocabulary) -> Tokenizer:
    tokenizer = Tokenizer(WordLevel(unk_token=SPECIALS[UNKNOWN]))
    tokenizer.pre_tokenizer = WhitespaceSplit()
    trainer = WordLevelTrainer(
        vocab_size=settings.size + len(SPECIALS),
        min_frequency=settings.min_count,
        special_tokens=SPECIALS,
        show_progress=False,
    )
    tokenizer.train_from_iterator((" ".join(words(caption)) for caption in captions), trainer)
    if tokenizer.get_vocab_size() == len(SPECIALS):
        raise UserError(f"no word occurs {settings.min_count} times in training; lower vocabulary.min_count")
    return tokenizer


def encode(tokenizer: Tokenizer, captions: Iterable[str]) -> Iterator[list[int]]:
    texts = (" ".join(words(caption)) for caption in captions)
    while chunk := list(islice(texts, 10_000)):  # An encoding takes a kilobyte, and a data set has millions.
        yield from (encoding.ids for encoding in tokenizer.encode_batch_fast(chunk))


def word_rarity(tokenizer: Tokenizer, references: Sequence[Sequence[str]]) -> NDArray[np.float32]:
    """Each word's inverse document frequency, where a document is one clip's captions."""
    captions = encode(tokenizer, chain.from_iterable(references))
    clips = np.zeros(tokenizer.get_vocab_size())
    for clip in references:
        clips[list(set(chain.from_iterable(islice(captions, len(clip)))))] += 1
    return np.log(len(references) / np.maximum(clips, 1)).astype(np.float32)
