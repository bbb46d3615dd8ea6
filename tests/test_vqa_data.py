import gzip
import json
from collections import Counter
from zipfile import ZipFile

import numpy as np
import pytest

from tests.layouts import annotation, gqa_question
from tests.test_datasets import data, read
from vqa_ray.datasets import read_examples
from vqa_ray.datasets.choices import commonest_answers, with_derived_choices
from vqa_ray.datasets.examples import Example, table_of
from vqa_ray.datasets.locate import locate_media
from vqa_ray.errors import UserError
from vqa_ray.features.dataset import Dataset


def write_subset(folder, subset, ids, prefix="v2_", answers=True, task="OpenEnded"):
    header = {"data_type": "mscoco", "data_subtype": subset}
    questions = [{"question_id": n, "image_id": n // 10, "question": f"Is  it {n}?\n"} for n in ids]
    folder.mkdir(exist_ok=True)
    (path := folder / f"{prefix}{task}_mscoco_{subset}_questions.json").write_text(
        json.dumps(header | {"questions": questions})
    )
    if answers:
        annotations = [annotation(n, n // 10, ["yes", 2] * 5, "yes/no", "is it") for n in ids]
        (folder / f"{prefix}mscoco_{subset}_annotations.json").write_text(json.dumps({"annotations": annotations}))
    return path


def splits(kind, path):
    return {example["id"]: example["split"] for example in read(kind, path)}


@pytest.mark.parametrize("prefix", ["", "v2_"])
def test_the_published_vqa_folder_gives_each_question_once(tmp_path, prefix):
    write_subset(tmp_path, "train2014", [10, 11], prefix)
    write_subset(tmp_path, "val2014", [20], prefix)
    write_subset(tmp_path, "test2015", [30, 31], prefix, answers=False)
    development = write_subset(tmp_path, "test-dev2015", [30], prefix, answers=False)
    (tmp_path / f"{prefix}mscoco_train2014_complementary_pairs.json").write_text("[[10, 11]]")
    (tmp_path / "captions_val2014.json").write_text(json.dumps({"annotations": [{"image_id": 2, "caption": "A dog."}]}))
    assert splits("vqa", tmp_path) == {"10": "train", "11": "train", "20": "val", "30": "test", "31": "test"}
    example = next(example for example in read("vqa", tmp_path) if example["id"] == "20")
    assert (example["media"], example["question"]) == ("COCO_val2014_000000000002", "Is it 20?")
    assert (example["references"], example["captions"]) == (["yes", "2"] * 5, ["A dog."])
    assert example["kinds"] == ["yes_no", "by_question/is_it"]
    assert [(e["media"], e["references"]) for e in read("vqa", development)] == [("COCO_test2015_000000000003", [])]


def test_a_lone_subset_has_no_split_and_is_found_from_either_half(tmp_path):
    questions = write_subset(tmp_path, "train2014", [10, 20])
    examples = read("vqa", tmp_path)
    assert [example["split"] for example in examples] == [None, None]
    write_subset(tmp_path, "train2014", [30], prefix="")
    assert read("vqa", questions) == read("vqa", tmp_path / "v2_mscoco_train2014_annotations.json") == examples
    with pytest.raises(UserError, match=r"several files.*/OpenEnded_mscoco_train2014.*/v2_OpenEnded_mscoco_train2014"):
        read("vqa", tmp_path)


def test_vqa_files_can_lie_in_their_own_folders_and_be_gzipped(tmp_path):
    write_subset(tmp_path / "Questions", "val2014", [10])
    expected, (answers,) = read("vqa", tmp_path), tmp_path.glob("*/*annotations.json")
    (tmp_path / "Annotations").mkdir()
    (tmp_path / "Annotations" / f"{answers.name}.gz").write_bytes(gzip.compress(answers.read_bytes()))
    answers.unlink()
    assert read("vqa", tmp_path) == expected
    assert [read("vqa", file) for file in tmp_path.glob("*/*")] == [expected] * 2


def test_vqa_zips_can_be_unpacked_where_they_lie(tmp_path):
    write_subset(tmp_path, "val2014", [10])
    for file in tmp_path.glob("*.json"):
        with ZipFile(file.with_suffix(".zip"), "w") as archive:
            archive.write(file, file.name)
    (tmp_path / "annotations").mkdir()
    captions = {"annotations": [{"image_id": 1, "caption": "A dog."}]}
    (tmp_path / "annotations" / "captions_val2014.json").write_text(json.dumps(captions))
    (expected,) = read("vqa", tmp_path)
    assert (len(expected["references"]), expected["captions"]) == (10, ["A dog."])
    (tmp_path / "val2014.zip").write_bytes(b"still downloading")
    assert [read("vqa", file) for file in tmp_path.glob("v2_*")] == [[expected]] * 4


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("annotations", '"question_id": 20', '"question_id": 21', "answers questions that .* lacks: 21"),
        ("annotations", '"question_id": 20', '"question_id": 10', "answers question 10 twice"),
        ("annotations", '"image_id": 2', '"image_id": 3', "give question 20 different images"),
        ("annotations", '"yes",', "null,", r"annotations\[0\].answers\[0\].answer"),
        ("questions", r"Is  it 20?\n", " ", "question 20 about COCO_val2014_000000000002 is blank"),
        ("questions", "Is  it 20", "x" * 2001, "question 20 .* past the limit of 2000 characters"),
        ("questions", "[{", '[{"question_id": 10, "image_id": 1, "question": "a"}, {', "two questions have the id 10"),
    ],
    ids=range(7),
)
def test_bad_vqa_is_named(tmp_path, file, old, new, message):
    write_subset(tmp_path, "val2014", [10, 20])
    (path,) = tmp_path.glob(f"*{file}.json")
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(UserError, match=message):
        read("vqa", tmp_path)


def test_a_vqa_image_is_found_under_any_of_cocos_names(tmp_path):
    write_subset(tmp_path, "val2014", [10, 20, 30, 40])
    names = "COCO_val2014_000000000001.jpg", "COCO_train2014_000000000002.jpg", "000000000003.jpg", "photo_4.jpg"
    for name in *names, "abstract_v002_val2015_000000000004.png":
        (tmp_path / name).touch()
    settings = data("vqa", tmp_path, tmp_path)
    assert [*locate_media(read_examples(settings), settings).values()] == [tmp_path / name for name in names[:3]]


def test_training_needs_no_test_image_and_a_test_split_no_other(toys, workspace):
    def only(*subsets):
        for subset in subsets:
            (folder := workspace.root / "+".join(subsets)).mkdir(parents=True, exist_ok=True)
            (folder / subset).symlink_to(next((toys.root / "scenes" / "images").glob(f"*{subset}2015")))
        return toys.job("vqa-multiple-choice", f"data.media={folder}")

    dataset = Dataset.read(only("train", "val"), workspace)
    assert (dataset.failures, dataset.left_out["without_references"], dataset.derived_choices) == ({}, 64, 0)
    assert len(dataset.split("val")) == 64
    assert len(Dataset.read_split(only("test"), workspace, "test").examples) == 64


def test_an_open_ended_job_never_sees_the_choices(toys, workspace):
    examples = Dataset.read(toys.job("vqa", *toys.data("scenes")), workspace).examples
    assert examples["choices"].null_count == len(examples) == 320


def test_gqa_reads_the_balanced_files_with_testdev_as_test(tmp_path):
    names = "train_balanced", "val_balanced", "testdev_balanced", "test_balanced", "challenge_balanced", "val_all"
    for number, name in enumerate([*names, "submission_all"]):
        question = gqa_question("Is it red?", "no", f"n{number}", "verify", entailed=[f"0{number}", 7])
        (tmp_path / f"{name}_questions.json").write_text(json.dumps({f"0{number}": question}))
    (tmp_path / "train_sceneGraphs.json").write_text("{}")
    (tmp_path / "train_all_questions").mkdir()
    (tmp_path / "train_all_questions" / "train_all_questions_0.json").write_text("never read")
    assert splits("gqa", tmp_path) == {"00": "train", "01": "val", "02": "test"}
    (example,) = read("gqa", tmp_path / "submission_all_questions.json")
    assert (example["media"], example["references"], example["entailed"]) == ("n6", ["no"], ["7"])
    assert example["kinds"] == ["binary", "by_structure/verify", "by_semantics/attr"]
    (tmp_path / "val_balanced_masked.json").write_bytes((tmp_path / "val_balanced_questions.json").read_bytes())
    with pytest.raises(UserError, match=r"two files hold question 01: .*masked\.json, .*val_balanced_questions\.json"):
        read("gqa", tmp_path)


@pytest.mark.parametrize("seed", range(3))
def test_derived_choices_hide_the_answer_among_those_of_its_own_split(seed):
    rng = np.random.default_rng(seed)
    examples = [
        Example("a", split, [f"{split} {rng.geometric(0.05)}"] * 3 + ["rare"], f"what {rng.integers(5)} is it")
        for split in ("train", "test") * 300
    ]
    examples += [Example("a", "test", [], "unanswered"), Example("a", "test", ["x"], "given", choices=["x", "y"])]
    table, derived = with_derived_choices(table_of(examples), seed)
    *rows, unanswered, given = table.to_pylist()
    assert (derived, unanswered["choices"], given["choices"]) == (600, None, ["x", "y"])
    for row in rows:
        assert len(set(row["choices"])) == 18
        assert all(choice.startswith(row["split"]) for choice in row["choices"])
    assert max(Counter(row["choices"].index(row["references"][0]) for row in rows).values()) < 60
    assert with_derived_choices(table_of(examples), seed)[0] == table


def test_a_tiny_held_out_split_still_has_wrong_choices():
    examples = table_of([Example("a", "train" if n else "val", [f"answer {n}"], "why?") for n in range(30)])
    held_out, *training = with_derived_choices(examples, 0, commonest_answers(examples))[0]["choices"].to_pylist()
    assert (len(set(held_out)), "answer 0" in held_out) == (18, True)
    assert all("answer 0" not in choices for choices in training)


def test_the_real_vqa_and_gqa_files_have_their_stated_sizes(real_data):
    settings = data("vqa", real_data / "image" / "vqa-v2", real_data / "image" / "vqa-v2")
    examples = read_examples(settings)
    assert Counter(kinds[0] for kinds in examples["kinds"].to_pylist()) == {"yes_no": 996, "number": 957, "other": 1043}
    assert len(locate_media(examples, settings)) == 2000
    assert len(read("vqa", real_data / "image" / "vqa-v2" / "text-only")) == 8977
    questions = read("gqa", real_data / "image" / "gqa")
    ids = {question["id"] for question in questions}
    assert (len(ids), sum(not ids.isdisjoint(question["entailed"]) for question in questions)) == (2796, 916)
