import json

import numpy as np
import pytest

from tests.layouts import gqa_question
from tests.test_vqa_data import write_subset
from vqa_ray.config import Labels
from vqa_ray.datasets.examples import Example, table_of
from vqa_ray.errors import UserError
from vqa_ray.evaluation.intervals import interval, resampled
from vqa_ray.evaluation.results import score_results
from vqa_ray.tasks.scoring import score
from vqa_ray.tasks.vqa import wups
from vqa_ray.tasks.vqa.answers import Vocabulary
from vqa_ray.tasks.vqa.metrics import AnswerScorer
from vqa_ray.tasks.vqa.settings import Answers


def scorer_of(references, kinds=None, data_format="vqa", brief=True):
    kinds = kinds or [()] * len(references)
    examples = [Example("a", None, given, "q", kind) for given, kind in zip(references, kinds, strict=True)]
    return AnswerScorer(table_of(examples), data_format, brief)


@pytest.mark.parametrize(("matches", "expected"), [(0, 0), (1, 0.3), (2, 0.6), (3, 0.9), (4, 1), (10, 1)])
def test_ten_answers_give_the_official_steps(matches, expected):
    references = ["cat"] * matches + [f"dog{n}" for n in range(10 - matches)]
    assert score(scorer_of([references]), ["cat"]) == pytest.approx({"accuracy": expected})


@pytest.mark.parametrize(
    ("answer", "reference", "same"),
    [
        ("Two", "2", True),
        ("none", "0", True),
        ("eleven", "11", False),
        ("the red bus.", "a red bus", True),
        ("t-shirt", "t shirt", True),
        ("t-shirt", "tshirt", False),
        ("red, white", "red white", True),
        ("black/white", "black white", True),
        ("left - t-shirt", "left tshirt", True),  # A mark that is once beside a space goes everywhere.
        ("1,000", "1000", True),
        ("1,000 t-shirts", "1000 tshirts", True),
        ("2.5", "25", False),
        ("u.s.a.", "usa", True),
        ("10:30", "10 30", False),
        ("dont know", "don't know", True),
        ("couldnt've", "couldn'tve", True),
        ("its", "it's", False),
        ("im", "i'm", False),
        ("man's", "mans", False),
        ("cats", "cat", False),
    ],
)
def test_answers_are_normalised_as_the_benchmark_does(answer, reference, same):
    scorer = scorer_of([[reference] * 4 + ["other"] * 6, [answer] * 4 + ["other"] * 6])
    assert scorer.accuracy([answer, reference]).tolist() == [same, same]


def test_nothing_but_white_space_is_normalised_where_all_agree():
    assert scorer_of([["2"] * 10] * 3).accuracy([" 2\n", "two", "2."]).tolist() == [1, 0, 0]
    assert scorer_of([["yes"] * 10, ["yes"] * 9 + ["Yes"]]).accuracy(["Yes", "YES!"]).tolist() == [0, 1]


def test_a_model_keeps_the_spelling_that_scores():
    examples = table_of([Example("a", None, given, "q") for given in (["NYC"] * 10, ["none"] * 9 + ["nyc"], ["x"])])
    assert Vocabulary.fit(examples, Answers(min_count=2)).texts == ["NYC", "none"]


@pytest.mark.parametrize("seed", range(5))
def test_accuracy_by_kind_is_the_mean_over_leaving_each_person_out(seed):
    rng = np.random.default_rng(seed)
    references = [[str(n) for n in rng.geometric(0.4, rng.integers(4, 12))] for _ in range(200)]
    answers, kinds = [str(n) for n in rng.geometric(0.4, 200)], rng.choice(["number", "by_question/how"], 200)
    expected = np.array(
        [
            np.mean([min(1, (given[:out] + given[out + 1 :]).count(answer) / 3) for out in range(len(given))])
            for answer, given in zip(answers, references, strict=True)
        ]
    )
    assert score(scorer_of(references, [[kind] for kind in kinds], brief=False), answers) == pytest.approx(
        {"accuracy": expected.mean()} | {f"accuracy_{kind}": expected[kinds == kind].mean() for kind in set(kinds)}
    )


def test_daquars_answers_are_sets():
    scorer = scorer_of([["bed"], ["2"], ["book, cup"], ["book, cup"]], [["one"], ["one"], [], []], "daquar")
    assert score(scorer, ["Bed", "two", "cup,book", "book"]) == {"accuracy": 0.5, "accuracy_one": 0.5}


def test_a_rare_kinds_interval_leaves_out_the_resamples_that_lack_it():
    scorer = scorer_of([["a"]] * 50, [["rare"]] + [[]] * 49)
    assert interval(resampled(scorer, scorer.statistics(["a"] * 50), np.arange(50))["accuracy_rare"]) == [1, 1]


def test_wups_takes_the_worse_direction_and_a_tenth_below_its_threshold(monkeypatch):
    near = {frozenset({"sofa", "couch"}): 0.95, frozenset({"sofa", "lamp"}): 0.6}
    monkeypatch.setattr(wups, "similarity", lambda a, b: 1.0 if a == b else near.get(frozenset({a, b}), 0.0))
    strict, loose = wups.scores(["couch", "lamp", "sofa", "cup"], ["sofa", "sofa", "couch, lamp", "sofa"])
    assert strict.tolist() == pytest.approx([0.95, 0.06, 0.95 * 0.06, 0])
    assert loose.tolist() == pytest.approx([0.95, 0.6, 0.95 * 0.6, 0])


@pytest.mark.skipif(not wups.available(), reason="needs NLTK's WordNet")
def test_wups_finds_near_nouns_in_wordnet():
    assert wups.similarity("curtain", "blinds") == pytest.approx(0.94, abs=0.01)
    assert wups.similarity("carton", "box") == pytest.approx(0.94, abs=0.01)
    assert wups.similarity("stove", "fire_extinguisher") == pytest.approx(0.82, abs=0.01)
    scores = score(scorer_of([["curtain"]], data_format="daquar", brief=False), ["blinds"])
    assert scores == pytest.approx({"accuracy": 0, "wups09": 0.94, "wups00": 0.94}, abs=0.01)


def scored(tmp_path, data_format, results):
    (path := tmp_path / "results.txt.json").write_text(json.dumps(results))
    return score_results(path, Labels(format=data_format, annotations=tmp_path / "labels"))


def test_score_reads_gqa_results_with_their_consistency(tmp_path):
    questions = {
        "01": gqa_question("a", "red", entailed=["01", "02", "03", "99"]),
        "02": gqa_question("b", "yes", structural="verify", entailed=["01"]),
        "03": gqa_question("c", "left", structural="choose", entailed=["01"]),
        "04": gqa_question("d", "no", structural="verify"),
    }
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels" / "testdev_balanced_questions.json").write_text(json.dumps(questions))
    answers = zip(questions, ["red", "yes", "right", "no"], strict=True)
    result = scored(tmp_path, "gqa", [{"questionId": number, "prediction": answer} for number, answer in answers])
    assert result["metrics"] == pytest.approx(
        {"accuracy": 3 / 4, "accuracy_binary": 2 / 3, "accuracy_open": 1, "consistency": (1 / 2 + 1) / 2}
        | {f"accuracy_by_structure/{kind}": value for kind, value in {"query": 1, "verify": 1, "choose": 0}.items()}
        | {"accuracy_by_semantics/attr": 3 / 4}
    )


def test_gqas_unbalanced_questions_count_only_as_consequences(tmp_path):
    questions = {
        "1": gqa_question("a", "red", entailed=["2"]),
        "2": gqa_question("b", "yes", entailed=["3"]) | {"isBalanced": False},
        "3": gqa_question("c", "no") | {"isBalanced": False},
    }
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels" / "val_all_questions.json").write_text(json.dumps(questions))
    metrics = scored(tmp_path, "gqa", {"1": "red", "2": "yes", "3": "yes"})["metrics"]
    assert metrics.pop("accuracy_unbalanced") == 0.5
    assert set(metrics.values()) == {1}


def test_score_reads_vqa_results_and_refuses_wrong_ids(tmp_path):
    write_subset(tmp_path / "labels", "val2014", [10, 20, 30])
    results = [{"question_id": 10, "answer": 2}, {"question_id": "20", "answer": "no"}]
    result = scored(tmp_path, "vqa", results)
    assert result["metrics"] == {"accuracy": 0.5, "accuracy_yes_no": 0.5, "accuracy_by_question/is_it": 0.5}
    assert result["examples"] == {"scored": 2, "without_predictions": 1, "without_references": 0}
    for wrong, message in (
        (results * 2, "more than one answer for question 10"),
        ([{"question_id": 11, "answer": "no"}], "names questions that data.annotations lacks: 11"),
        ([{"image_id": 1, "caption": "no"}], "expected one answer or prediction, and one of question_id, questionId"),
    ):
        with pytest.raises(UserError, match=message):
            scored(tmp_path, "vqa", wrong)
