"""Which of a table's columns hold what."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple
from unicodedata import normalize

from vqa_ray.config import Columns
from vqa_ray.errors import UserError, some

# A wrong guess at this one cannot pass unnoticed, as no file would be found.
MEDIA = "((image|img|photo|picture|video|clip|media)(file)?|file)(name|path|id)?|path"
NAMES = {
    "media": "media",
    "caption": r"(captions?)\d*",
    "question": r"questions?\d*",
    "answer": r"(answers?)\d*",
    "split": "split",
    "group": "group",
    "question_id": "questionid",
    "choices": r"(choices?)\d*",
    "labels": "labels",
}
"""For each role, the names that its columns go by. Those that differ only in a number belong together."""
SEVERAL = "caption", "answer", "choices", "labels"

Places = dict[str, list[int]]
"""The columns of each role."""


@lru_cache(maxsize=1024)
def plain(name: str) -> str:
    return re.sub(r"[\s_.\ufeff\u200b-]+", "", normalize("NFC", name).casefold())


class Wanted(NamedTuple):
    columns: Columns
    asks: bool | None
    """Whether questions are read, or captions. None takes questions if there are any."""
    apart: bool = False
    """Whether each split has its own folder, so that two may use one name."""

    def likeness(self, cells: Sequence[str]) -> int:
        """How many roles `cells` name."""
        return sum(bool(self._candidates(role, cells)) for role in NAMES)

    def places(self, header: Sequence[str]) -> Places:
        """Raises `UserError` if a column is missing, or could be one of several."""
        asks = bool(self._candidates("question", header)) if self.asks is None else self.asks
        needed = ["media", "question" if asks else "caption"]
        optional = ["split", "group", *(["answer", "question_id", "choices", "caption"] if asks else ["labels"])]
        questions = [name for name in header if re.fullmatch(NAMES["question"], plain(name))]
        if asks and len(questions) > 1 and not (self.columns.question and self.columns.answer):
            raise UserError(f"a row has several questions ({some(questions)}); give each question a row of its own")
        places = {}
        for role in needed + optional:
            found, given = self._candidates(role, header), self._given(role)
            if lacking := [name for name in given or () if plain(name) not in map(plain, header)]:
                raise UserError(f"data.columns.{role} names {lacking[0]}, but {_listing(header)}")
            if len(found) > 1 or (role not in SEVERAL and any(len(own) > 1 for own in found.values())):
                rivals = some(header[place] for own in found.values() for place in own)
                raise UserError(f"the {role} column could be {rivals}; rename one, or give data.columns.{role}=NAME")
            if role in needed and not found:
                raise UserError(f"no column is named {role}; {_listing(header)}. Give data.columns.{role}=NAME")
            if found:
                (places[role],) = found.values()
        taken = {place for role in places if self._given(role) for place in places[role]}
        return {role: own for role, own in places.items() if role in needed or self._given(role) or not taken & {*own}}

    def _given(self, role: str) -> list[str] | None:
        names = getattr(self.columns, role)
        return None if names is None else list(filter(None, [names] if isinstance(names, str) else names))

    def _candidates(self, role: str, header: Sequence[str]) -> dict[str, list[int]]:
        """Each set of columns that could have the `role`."""
        names, found = list(map(plain, header)), defaultdict(list)
        if (given := self._given(role)) is not None:
            exact = [place for place, name in enumerate(header) if name in given]
            alike = [place for place, name in enumerate(names) if name in map(plain, given)]
            return {role: exact if len(exact) == len(given) else alike} if alike else {}
        for place, name in enumerate(names):
            if match := re.fullmatch(NAMES[role], name):
                found[match[match.lastindex or 0]].append(place)
        if role == "media" and not found:
            found |= _media_by_other_names(names)
        return found


def _media_by_other_names(names: Sequence[str]) -> dict[str, list[int]]:
    """A file's name goes before its id."""
    found = [place for place, name in enumerate(names) if re.fullmatch(MEDIA, name)]
    return {str(place): [place] for place in [own for own in found if not names[own].endswith("id")] or found}


def _listing(header: Sequence[str]) -> str:
    names = [name.strip()[:40] for name in header if name.strip()]
    return f"the columns are {some(names, 20)}" if names else "it has no columns"
