"""Reads and scores a generated VQA v2 pair of full size, and masks a GQA file of full size made from a small one."""

import argparse
import json
import resource
import sys
import time
from itertools import cycle, islice
from pathlib import Path
from random import Random
from subprocess import DEVNULL, run
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.timing import alone, seconds
from vqa_ray.config import Labels
from vqa_ray.datasets import read_examples
from vqa_ray.evaluation.intervals import resampled
from vqa_ray.features.inputs import distinct
from vqa_ray.tasks.scoring import summarise
from vqa_ray.tasks.vqa.metrics import AnswerScorer

QUESTIONS = 443_757
GQA_QUESTIONS = 132_062


def generate_vqa(folder: Path) -> None:
    """With about the published train2014's numbers of images, distinct answers and question types."""
    rng, questions, annotations, results = np.random.default_rng(0), [], [], []
    usual, own = rng.zipf(1.2, (QUESTIONS, 1)), rng.zipf(1.2, (QUESTIONS, 10))
    answers = np.where(rng.random((QUESTIONS, 10)) < 0.75, usual, own) % 170_000
    for number, given in enumerate(answers.tolist()):
        ids = {"image_id": int(number / 5.36), "question_id": number}
        texts = [f"thing-{answer}" if answer > 100 else str(answer) for answer in given]
        people = [{"answer": text, "answer_confidence": "yes", "answer_id": n} for n, text in enumerate(texts, 1)]
        types = {"question_type": f"type {number % 65}", "answer_type": ("yes/no", "number", "other")[number % 3]}
        questions.append(ids | {"question": f"What is the color of thing {number % 150_000}?"})
        annotations.append(ids | types | {"multiple_choice_answer": texts[0], "answers": people})
        results.append({"question_id": number, "answer": texts[0]})
    header = {"data_type": "mscoco", "data_subtype": "train2014"}
    (folder / "v2_OpenEnded_mscoco_train2014_questions.json").write_text(json.dumps(header | {"questions": questions}))
    (folder / "v2_mscoco_train2014_annotations.json").write_text(json.dumps(header | {"annotations": annotations}))
    (folder / "results.json").write_text(json.dumps(results))


def read_and_score(folder: Path) -> None:
    start = time.perf_counter()
    examples = read_examples(Labels(format="vqa", annotations=folder))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    print(f"read {len(examples)} questions: {time.perf_counter() - start:.1f} s, peak {peak:.2f} GB")
    answers = [row["answer"] for row in json.loads((folder / "results.json").read_bytes())]

    start = time.perf_counter()
    statistics = (scorer := AnswerScorer(examples, "vqa")).statistics(answers)
    print(f"{len(summarise(scorer, statistics))} scores: {time.perf_counter() - start:.1f} s")
    _, files = distinct(examples["media"])
    print(f"their intervals: {seconds(lambda: resampled(scorer, statistics, files)):.1f} s", flush=True)


def generate_gqa(path: Path, real: Path) -> None:
    """Each question has a word added, so that almost none repeats and is spared."""
    entries, rng = list(json.loads(real.read_bytes()).values()), Random(0)
    words = sorted({word for entry in entries for word in entry["question"].rstrip("?").split()})
    copies = (
        e | {"question": f"{e['question'][:-1]} {rng.choice(words)}?"} for e in islice(cycle(entries), GQA_QUESTIONS)
    )
    path.write_text(json.dumps(dict(enumerate(copies))))


def command(name: str, *arguments: object) -> None:
    line = [sys.executable, "-m", "vqa_ray", *map(str, arguments)]
    print(f"{name}: {seconds(lambda: run(line, check=True, stdout=DEVNULL, stderr=DEVNULL)):.1f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gqa", type=Path, help="a file of GQA questions")
    real = parser.parse_args().gqa
    with TemporaryDirectory() as name:
        alone(generate_vqa, folder := Path(name))
        alone(read_and_score, folder)
        command("vqa-ray score", "score", folder / "results.json", "data.format=vqa", f"data.annotations={folder}")
        if real:
            alone(generate_gqa, path := folder / "gqa.json", real)
            for mask in "attributes", "relations":
                command(f"vqa-ray perturb --mask {mask}", "perturb", path, "--mask", mask, "--out", folder / mask)


if __name__ == "__main__":
    main()
