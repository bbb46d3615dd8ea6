"""BLEU, ROUGE-L and CIDEr: ours from raw text, beside pycocoevalcap's scorers on text that is already tokenised.

Each medium's first caption is scored against its others. With Java, also how far the two tokenisers differ.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from benchmarks.timing import compare
from vqa_ray.config import Labels
from vqa_ray.datasets import read_examples
from vqa_ray.tasks.caption.metrics import CaptionScorer
from vqa_ray.tasks.scoring import score
from vqa_ray.tasks.words import terms

Captions = list[list[str]]


def ours(captions: Captions) -> dict[str, float]:
    return score(CaptionScorer([others for _, *others in captions]), [first for first, *_ in captions])


def theirs(tokenised: Captions) -> dict[str, float]:
    given = dict(enumerate(row[1:] for row in tokenised)), dict(enumerate(row[:1] for row in tokenised))
    bleu = {f"bleu{n}": value for n, value in enumerate(Bleu(4).compute_score(*given, verbose=0)[0], 1)}
    return {"cider": Cider().compute_score(*given)[0], **bleu, "rouge_l": Rouge().compute_score(*given)[0]}


def by_java(captions: Captions) -> Captions:
    tokenised = PTBTokenizer().tokenize({row: [{"caption": c} for c in own] for row, own in enumerate(captions)})
    return list(tokenised.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("annotations", type=Path)
    parser.add_argument("--format", default="msrvtt")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    examples = read_examples(Labels(format=arguments.format, annotations=arguments.annotations))
    captions = [row for row in examples["references"].to_pylist() if len(row) > 1]
    tokenised = [[" ".join(terms(caption)) for caption in row] for row in captions]

    scores = ours(captions)
    np.testing.assert_allclose(list(scores.values()), list(theirs(tokenised).values()), atol=1e-6)
    peers = {"pycocoevalcap": lambda: theirs(tokenised)}
    compare("metrics", "media/s", len(captions), lambda: ours(captions), peers, arguments.rounds)

    if shutil.which("java"):
        java = by_java(captions)
        pairs = [pair for rows in zip(tokenised, java, strict=True) for pair in zip(*rows, strict=True)]
        differing = sum(own != other.replace(" '", " ") for own, other in pairs)
        print(f"{differing} of {len(pairs)} captions differ from Java's tokens in more than an ending's apostrophe")
        for name, value in theirs(java).items():
            print(f"{name}: {scores[name]:.5f}, with Java's tokens {value:.5f}")


if __name__ == "__main__":
    main()
