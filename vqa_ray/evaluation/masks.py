"""Masks words of a question, as LRTA does, and leaves every other character where it is."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from itertools import count, pairwise
from random import Random
from typing import Any

from vqa_ray.config import MASK
from vqa_ray.errors import UserError

WORD = re.compile(r"\w+(?:['\N{RIGHT SINGLE QUOTATION MARK}]\w+)*")
JOINS_A_PHRASE = re.compile(r"\s+|-")
RELATIONS = {"VERB", "ADP"}
SPACY_MODEL = "en_core_web_sm"


def masked(question: str, places: Collection[int]) -> str:
    """With one mask for each word whose place is given, so that the words keep their indices."""
    counter = count()
    return WORD.sub(lambda word: MASK if next(counter) in places else word[0], question)


def mask_terms(questions: Iterable[str], terms: Iterable[str]) -> Iterator[str]:
    """With every whole word or phrase of `terms` masked, in any case."""
    phrases = {tuple(WORD.findall(term.casefold())) for term in terms}
    starts = {phrase[:length] for phrase in phrases for length in range(1, len(phrase) + 1)}
    for question in questions:
        spans = list(WORD.finditer(question))
        words, places = tuple(span[0].casefold() for span in spans), set[int]()
        for first in range(len(words)):
            end = first + 1
            while end <= len(words) and words[first:end] in starts:
                gaps = (question[left.end() : right.start()] for left, right in pairwise(spans[first:end]))
                if words[first:end] in phrases and all(map(JOINS_A_PHRASE.fullmatch, gaps)):
                    places.update(range(first, end))
                end += 1
        yield masked(question, places)


def mask_relations(questions: Sequence[str]) -> Iterator[str]:
    """With every word masked that spaCy tags as a verb or an adposition."""
    for question, tokens in zip(questions, tagger().pipe(questions, batch_size=256), strict=True):
        starts = [token.idx for token in tokens if token.pos_ in RELATIONS]
        words = enumerate(WORD.finditer(question))
        yield masked(
            question, {place for place, word in words if any(word.start() <= at < word.end() for at in starts)}
        )


def mask_at_random(question: str, like: str, rng: Random) -> str:
    """The control: `question` with as many more words masked as `like` has."""
    free = [place for place, word in enumerate(WORD.findall(question)) if word != MASK]
    return masked(question, rng.sample(free, min(len(free), max(0, like.count(MASK) - question.count(MASK)))))


@cache
def tagger() -> Any:
    try:
        import spacy

        # The parser stays: it is what tells "has" as a verb from "has" as an auxiliary.
        return spacy.load(SPACY_MODEL, exclude=["ner", "lemmatizer"])
    except (ImportError, OSError) as error:
        remedy = f"pip install 'spacy==3.8.*' && python -m spacy download {SPACY_MODEL}"
        raise UserError(f"the relations mask needs spaCy and its English model: {remedy}") from error
