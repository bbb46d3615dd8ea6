import shutil

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from benchmarks.metrics import by_java
from tests.test_vqa_scores import scorer_of
from vqa_ray.evaluation.intervals import beats, interval, resampled
from vqa_ray.evaluation.scores import shuffles
from vqa_ray.tasks.caption.metrics import CaptionScorer
from vqa_ray.tasks.caption.prior import best_constant_caption
from vqa_ray.tasks.scoring import score
from vqa_ray.tasks.words import terms


def sentences(rng, count, words=5):
    return [" ".join(f"w{word}" for word in rng.zipf(1.5, rng.integers(1, 14)) % words) for _ in range(count)]


@pytest.mark.parametrize("seed", range(8))
def test_caption_scores_equal_pycocoevalcaps(seed):
    rng = np.random.default_rng(seed)
    references = [sentences(rng, rng.integers(1, 7)) for _ in range(25)]
    predictions = sentences(rng, 25, words=6)
    theirs = dict(enumerate(references)), {clip: [caption] for clip, caption in enumerate(predictions)}
    expected = {f"bleu{n}": value for n, value in enumerate(Bleu(4).compute_score(*theirs, verbose=0)[0], 1)}
    expected |= {"cider": Cider().compute_score(*theirs)[0], "rouge_l": Rouge().compute_score(*theirs)[0]}
    assert score(CaptionScorer(references), predictions) == pytest.approx(expected, abs=1e-7)


@pytest.mark.skipif(not shutil.which("java"), reason="the COCO tokeniser needs Java")
def test_terms_are_the_java_tokenisers_but_for_apostrophes():
    captions = [
        "A man's T-shirt, \"red\"; it's 3.5 feet - at 10:30...",
        "The skis' tips! Don\u2019s 1,000 dogs?",
        "'Hi': b/w",
    ]
    assert [" ".join(terms(caption)) for caption in captions] == [c.replace("'", "") for c in by_java([captions])[0]]


def test_case_and_punctuation_do_not_count_and_empty_captions_score_nothing():
    scorer = CaptionScorer([["A dog runs, very fast."], ["a cat sleeps at 10:30", "?"]])
    assert score(scorer, ["a dog runs very fast", "A cat sleeps at 10:30!"])["bleu4"] == pytest.approx(1)
    assert set(score(scorer, ["", ""]).values()) == {0}
    assert terms("Cafe\u0301") == terms("caf\u00e9")


def test_the_prior_caption_is_the_best_constant_one():
    rng = np.random.default_rng(0)
    references = [["a man is talking now"] * (clip % 3 == 0) + sentences(rng, 3, 500) for clip in range(30)]
    scorer = CaptionScorer(references)
    captions = {caption for clip in references for caption in clip}
    assert best_constant_caption(references) == max(captions, key=lambda c: score(scorer, [c] * 30)["cider"])


def test_the_interval_resamples_files_and_not_questions():
    files = np.repeat(np.arange(400), 9)
    scorer = scorer_of([["yes"]] * len(files))
    statistics = scorer.statistics(["yes" if file % 2 else "no" for file in files])
    margin = 1.96 * 0.5 / 400**0.5
    assert interval(resampled(scorer, statistics, files)["accuracy"]) == pytest.approx(
        [0.5 - margin, 0.5 + margin], abs=0.007
    )


def test_a_shuffle_gives_each_file_another():
    files = np.random.default_rng(0).permutation(np.arange(40) % 7)
    for rows in shuffles(files):
        pairs = set(zip(files, files[rows], strict=True))
        assert len(pairs) == len({other for _, other in pairs}) == 7
        assert all(own != other for own, other in pairs)


def test_a_lead_within_noise_does_not_beat_a_control():
    files = np.arange(200)
    scorer = scorer_of([["yes"]] * 200)

    def scores(right):
        return resampled(scorer, scorer.statistics(["yes" if r else "no" for r in right]), files)["accuracy"]

    assert not beats(scores(files < 104), scores(files >= 100))
    assert beats(scores(files < 110), scores(files < 100))


def test_a_lead_that_is_only_rounding_does_not_beat_a_control():
    ours = np.full(1000, 0.6)
    assert not beats(ours, sum([ours] * 10) / 10)
