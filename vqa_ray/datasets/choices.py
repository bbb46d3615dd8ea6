"""Derived choices for questions that have none, built as the VQA paper built its own."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from random import Random

import pyarrow as pa
import pyarrow.compute as pc

from vqa_ray.datasets.examples import with_column
from vqa_ray.datasets.files import tidy

CHOICES = 18
PLAUSIBLE = 3
POPULAR = 10
OPENING_WORDS = 2
DRAWS = 200


def with_derived_choices(examples: pa.Table, seed: int, spare: Sequence[str] = ()) -> tuple[pa.Table, int]:
    """`examples` with choices for each question that has an answer, and how many had to be derived.

    A held-out split with too few answers of its own takes `spare` ones, or any model would score well on it.
    """
    choices = examples["choices"].to_pylist()
    by_split = defaultdict(list)
    for row, example in enumerate(examples.select(["split", "question", "references"]).to_pylist()):
        if choices[row] is None and example["references"]:
            answer = tidy(Counter(example["references"]).most_common(1)[0][0])
            by_split[example["split"]].append((row, example["question"], answer))
    # Each split by itself: no held-out answer reaches training, and none stands out as the one never seen before.
    for split, members in by_split.items():
        rows, questions, answers = zip(*members, strict=True)
        more = spare if split != "train" and len(set(answers)) < CHOICES else ()
        for row, derived in zip(rows, _derive(questions, answers, more, Random(seed)), strict=True):
            choices[row] = derived
    return with_column(examples, "choices", choices), sum(map(len, by_split.values()))


def commonest_answers(examples: pa.Table) -> list[str]:
    counts = pc.list_flatten(examples["references"]).value_counts()
    commonest = counts.take(pc.array_sort_indices(counts.field("counts"), "descending")[:CHOICES])
    return list(map(tidy, commonest.field("values").to_pylist()))


def _derive(questions: Sequence[str], answers: Sequence[str], more: Sequence[str], rng: Random) -> Iterator[list[str]]:
    """The right answer, plausible ones, the most popular ones, and random ones of other questions."""
    popular = [answer for answer, _ in Counter(answers).most_common(POPULAR)]
    openings = [tuple(question.lower().split()[:OPENING_WORDS]) for question in questions]
    alike = defaultdict(list)
    for opening, answer in zip(openings, answers, strict=True):
        alike[opening].append(answer)
    for opening, answer in zip(openings, answers, strict=True):
        # The paper asked people who could not see the image. Answers to questions that open alike stand in.
        chosen = dict.fromkeys([answer, *rng.choices(alike[opening], k=PLAUSIBLE), *popular])
        for other in chain((rng.choice(answers) for _ in range(DRAWS)), more):
            if len(chosen) == CHOICES:
                break
            chosen[other] = None
        yield rng.sample(list(chosen), len(chosen))
