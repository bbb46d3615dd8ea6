"""When two answers count as the same."""

import re

PUNCTUATION = re.compile(r'[;/\[\]"{}()=+\\_\-><@`,?!]')
NUMBERS = {
    word: str(value)
    for value, word in enumerate(
        ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
    )
}
ARTICLES = {"a", "an", "the"}
# The benchmark mends these when one apostrophe is missing.
CONTRACTIONS = """
    ain't aren't can't couldn't didn't doesn't don't hadn't hasn't haven't isn't mightn't mustn't needn't oughtn't
    shan't shouldn't wasn't weren't won't wouldn't couldn't've hadn't've mightn't've shouldn't've wouldn't've
    could've might've must've not've should've they've we've what've where've who've would've you've
    he'd how'd it'd somebody'd someone'd something'd there'd they'd where'd who'd you'd
    he'd've it'd've she'd've somebody'd've someone'd've something'd've there'd've they'd've we'd've who'd've you'd've
    how'll it'll somebody'll someone'll something'll they'll what'll who'll why'll you'll
    he's how's somebody's someone's that's there's what's when's where's who's why's
    there're they're what're why're you're ma'am o'clock 'ow's'at 'twas y'all y'all'll y'all'd've
"""
SPELLINGS = {"none": "0", **NUMBERS} | {
    word[: mark.start()] + word[mark.end() :]: word for word in CONTRACTIONS.split() for mark in re.finditer("'", word)
}


def as_written(answer: str) -> str:
    return answer.replace("\n", " ").replace("\t", " ").strip()


def caseless(answer: str) -> str:
    return " ".join(answer.lower().split())


def unordered(answer: str) -> str:
    """DAQUAR's answers are sets."""
    return ", ".join(sorted({caseless(part) for part in answer.split(",")} - {""}))


def official(answer: str) -> str:
    """The VQA benchmark's form: without case, punctuation and articles, with digits and whole contractions."""
    answer = as_written(answer)
    thousands = re.search(r"\d,\d", answer)

    def replacement(mark: re.Match[str]) -> str:
        return "" if thousands or f"{mark[0]} " in answer or f" {mark[0]}" in answer else " "

    words = re.sub(r"\.(?!\d)", "", PUNCTUATION.sub(replacement, answer)).lower().split()
    return " ".join(SPELLINGS.get(word, word) for word in words if word not in ARTICLES)
