"""The words that a caption model reads and writes."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, chain, islice

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer, decoders, pre_tokenizers
from tokenizers.models import BPE, WordLevel
from tokenizers.trainers import BpeTrainer, WordLevelTrainer

from vqa_ray.errors import UserError
from vqa_ray.tasks.caption.settings import Vocabulary
from vqa_ray.tasks.words import caption_words

SPECIALS = ["<unk>", "<start>", "<end>"]
UNKNOWN, START, END = range(3)
WORD_START = "▁"

Caption = tuple[int, ...]
"""Token ids, with no start or end."""


def until_end(tokens: list[int]) -> Caption:
    return tuple(tokens[: tokens.index(END)])


def fit_tokenizer(captions: Iterable[str], settings: Vocabulary) -> Tokenizer:
    texts = [" ".join(caption_words(caption)) for caption in captions]
    return _fit_pieces(texts, settings.merges) if settings.merges else _fit_words(texts, settings)


def _fit_words(texts: list[str], settings: Vocabulary) -> Tokenizer:
    tokenizer = Tokenizer(WordLevel(unk_token=SPECIALS[UNKNOWN]))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    trainer = WordLevelTrainer(
        vocab_size=(sum(map(len, texts)) if settings.size == "all" else settings.size) + len(SPECIALS),
        min_frequency=settings.min_count,
        special_tokens=SPECIALS,
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    if tokenizer.get_vocab_size() == len(SPECIALS):
        raise UserError(f"no word occurs {settings.min_count} times in training; lower vocabulary.min_count")
    return tokenizer


def _fit_pieces(texts: list[str], merges: int) -> Tokenizer:
    tokenizer = Tokenizer(BPE(unk_token=SPECIALS[UNKNOWN]))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(WORD_START), decoders.Metaspace(WORD_START)
    if not (letters := set(chain.from_iterable(texts)) - {" "}):
        raise UserError("the training captions hold no words")
    size = len(SPECIALS) + len(letters | {WORD_START}) + merges
    tokenizer.train_from_iterator(texts, BpeTrainer(vocab_size=size, special_tokens=SPECIALS, show_progress=False))
    return tokenizer


def spellings(tokenizer: Tokenizer) -> list[str]:
    """Each word or piece, in order, but for the special tokens."""
    return [tokenizer.decode([token]) for token in range(len(SPECIALS), tokenizer.get_vocab_size())]


def word_openers(tokenizer: Tokenizer) -> list[bool]:
    """Whether each token starts a word."""
    whole, ids = isinstance(tokenizer.model, WordLevel), tokenizer.get_vocab()
    return [whole or token.startswith(WORD_START) for token in sorted(ids, key=ids.__getitem__)]


def encode(tokenizer: Tokenizer, captions: Iterable[str]) -> Iterator[list[int]]:
    texts = (" ".join(caption_words(caption)) for caption in captions)
    for chunk in batched(texts, 10_000, strict=False):  # An encoding takes a kilobyte, and a data set has millions.
        yield from (encoding.ids for encoding in tokenizer.encode_batch_fast(chunk))


def word_rarity(tokenizer: Tokenizer, references: Sequence[Sequence[str]]) -> NDArray[np.float32]:
    """Each word's inverse document frequency, where a document is one clip's captions."""
    captions = encode(tokenizer, chain.from_iterable(references))
    clips = np.zeros(tokenizer.get_vocab_size())
    for clip in references:
        clips[list(set(chain.from_iterable(islice(captions, len(clip)))))] += 1
    return np.log(len(references) / np.maximum(clips, 1)).astype(np.float32)
