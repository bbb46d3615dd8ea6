"""What a run's report says."""

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

from tests.toys import without_ray
from vqa_ray.datasets.examples import Example, table_of
from vqa_ray.pipeline.run import run_job
from vqa_ray.tasks.scoring import by_example
from vqa_ray.tasks.task import Predicted
from vqa_ray.tasks.vqa.analysis import analysis, commonest_references, confusions, frequency_bands
from vqa_ray.tasks.vqa.answers import Vocabulary
from vqa_ray.tasks.vqa.metrics import AnswerScorer
from vqa_ray.tasks.vqa.settings import Answers

KINDS = {"yes": "yes/no", "no": "yes/no", "2": "number", "10": "number", "dog": "other", "red": "other"}
SPELLINGS = {"yes": "Yes", "2": "two", "dog": "a dog"}


@pytest.mark.parametrize("seed", range(5))
def test_confusion_matrices_equal_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    truths, outputs = rng.choice(list(KINDS), (2, 300)).tolist()
    right = [true == given for true, given in zip(truths, outputs, strict=True)]
    spelt = [SPELLINGS.get(text, text) if accepted else text for text, accepted in zip(outputs, right, strict=True)]
    tables = confusions(truths, spelt, right)
    kinds = tables.pop("Answer type")
    expected = confusion_matrix(*([KINDS[text] for text in own] for own in (truths, outputs)), labels=kinds.labels)
    assert [row[:-1] for row in kinds.counts] == expected.tolist()
    assert [sorted(table.labels) for table in tables.values()] == [["no", "yes"], ["10", "2"], ["dog", "red"]]
    for labels, counts in tables.values():
        assert [row[:-1] for row in counts] == confusion_matrix(truths, outputs, labels=labels).tolist()
        assert list(map(sum, counts)) == list(map(truths.count, labels))


@pytest.mark.parametrize("people", [1, 10])
def test_answers_stay_the_text_that_they_are(people):
    texts = ["2", "007", "7", "0", "no", "None", "NA", "?", "!", "🐶"]
    examples = table_of([Example("file", "test", [text] * people, "?") for text in texts])
    assert sorted(Vocabulary.fit(examples, Answers()).texts) == sorted(texts)
    accuracy = AnswerScorer(examples, "vqa").accuracy
    assert [accuracy([text] * len(texts)).tolist() for text in texts] == np.eye(len(texts)).tolist()
    tables = confusions(texts, outputs := ["None"] * len(texts), accuracy(outputs) > 0)
    assert tables["Numbers"] == (["0", "2", "7", "007"], [[0, 0, 0, 0, 1]] * 4)
    assert tables["The commonest other answers"] == (["None", "NA", "?", "!", "🐶"], [[1, 0, 0, 0, 0, 0]] * 5)


def test_accuracy_is_split_by_how_common_the_true_answer_was_in_training():
    answers = Vocabulary([f"a{rank}" for rank in range(150)])
    cases = [("a0", "a0"), ("a9", "a0"), ("a10", "a10"), ("a99", "a99"), ("a100", "a1"), ("<b>new</b>", "a2")]
    examples = table_of([Example("file", "test", ["odd", *[true] * 4], "?") for true, _ in cases])
    scorer, outputs = AnswerScorer(examples, "vqa"), [given for _, given in cases]
    merits = (by_example(scorer, scorer.statistics(own), "accuracy") for own in (outputs, ["a9"] * 6))
    predicted = Predicted(examples, outputs, *merits)
    bands = frequency_bands(answers, commonest_references(examples), predicted)
    assert [(band["questions"], band["accuracy"], band["prior"], band["given"]) for band in bands] == [
        (2, 0.5, 0.5, 4 / 6),
        (2, 1, 0, 2 / 6),
        (1, 0, 0, 0),
        (1, 0, 0, 0),
    ]
    assert "<b>new" not in analysis(answers, predicted)


def test_a_split_of_one_file_is_flagged_and_beats_no_control(toys, workspace, tmp_path, capsys, recwarn):
    captions = ["a red dog runs", "a blue cat sits", "红 猫", "a red cat runs", "a blue dog runs"]
    for split, numbers in ("train", range(4)), ("val", [4]):
        images = [{"id": n, "file_name": f"image{n}.jpg"} for n in numbers]
        annotations = [{"image_id": n, "caption": captions[n]} for n in numbers]
        (tmp_path / f"captions_{split}.json").write_text(json.dumps({"images": images, "annotations": annotations}))
    with without_ray() as cluster:
        result = run_job(toys.job("tags", "map.tags=猫", data=tmp_path), workspace, cluster=cluster)
    assert not result["beats_controls"]
    for said in Path(result["report"]).read_text(), capsys.readouterr().err:
        assert "the val split is one file" in said
    assert not [warning for warning in recwarn if "Glyph" in str(warning.message)]
