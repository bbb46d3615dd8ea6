import json
import re
from importlib.util import find_spec
from random import Random

import pytest

from tests.commands import cli
from tests.layouts import gqa_question
from tests.test_datasets import read
from tests.test_vqa_data import write_subset
from vqa_ray.config import MASK
from vqa_ray.errors import UserError
from vqa_ray.evaluation.masks import SPACY_MODEL, mask_at_random, mask_relations, mask_terms
from vqa_ray.pipeline import perturb as perturbing
from vqa_ray.pipeline.perturb import perturb

needs_spacy = pytest.mark.skipif(not find_spec(SPACY_MODEL), reason=f"needs spaCy's {SPACY_MODEL}")
TERMS = ["on", "Red", "light blue", "black and white", "chain-link", "white"]


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("Is the person on the onion?", "Is the person _ the onion?"),
        ("RED, red  or\t(Red)?", "_, _  or\t(_)?"),
        ("Is it light  blue, or light?", "Is it _  _, or light?"),
        ("A light, blue cup", "A light, blue cup"),
        ("Black and white or black and red?", "_ _ _ or black and _?"),
        ("a chain-link fence", "a _-_ fence"),
        ("Who is it?", "Who is it?"),
    ],
)
def test_every_whole_word_and_phrase_is_masked(question, expected):
    assert [*mask_terms([question], TERMS)] == [expected.replace("_", MASK)]


@pytest.mark.parametrize("seed", range(5))
def test_masks_keep_spacing_and_word_indices(seed):
    rng = Random(seed)
    words, gaps = [*" ".join(TERMS).split(), "Person", "isn't", "café", MASK], [" ", "  ", ", ", "? ", "-", "\t"]
    questions = ["".join(rng.choice(words) + rng.choice(gaps) for _ in range(rng.randint(1, 12))) for _ in range(100)]
    for question, copy in zip(questions, mask_terms(questions, TERMS), strict=True):
        control = mask_at_random(question, copy, rng)
        assert control.count(MASK) == copy.count(MASK)
        for masked in copy, control:
            pairs = zip(*(re.split(r"([\s,?-]+)", text) for text in (question, masked)), strict=True)
            assert all(now == before or (now == MASK and before[0].isalpha()) for before, now in pairs)
        assert [*mask_terms([copy], TERMS)] == [copy]


@needs_spacy
def test_relations_are_verbs_and_adpositions():
    questions = ["Is the person sitting  on the bench, near a dog?", "What color?"]
    expected = [f"Is the person {MASK}  {MASK} the bench, {MASK} a dog?", "What color?"]
    assert [*mask_relations(questions)] == expected


def test_perturb_takes_attributes_from_programs_or_else_scene_graphs(tmp_path):
    steps = [
        ("filter color", "not(red)"),
        ("choose size", "big|small"),
        ("filter hposition", "left"),
        ("select", "cup"),
    ]
    question = gqa_question("Is the Red cup on the left big or small?", "big", semantic=steps) | {"own": [1.5, None]}
    (path := tmp_path / "val_questions.json").write_text(json.dumps({"07": question}), "utf-8-sig")
    result = perturb(path, "attributes", None, out := tmp_path / "out" / "masked.json")
    assert (result["questions"], result["changed"], result["masked_words"]) == (1, 1, 3)
    masked = f"Is the {MASK} cup on the left {MASK} or {MASK}?"
    assert json.loads(out.read_text()) == {"07": question | {"question": masked, "question_orig": question["question"]}}
    assert read("gqa", out)[0]["question"] == masked

    (terms := tmp_path / "terms.txt").write_bytes(b"\xef\xbb\xbfcup \r\n\r\n")
    perturb(out, "attributes", terms, again := tmp_path / "again.json")
    assert json.loads(again.read_text())["07"]["question_orig"] == question["question"]

    path.write_text(json.dumps({"07": gqa_question("Is it wooden?")}))
    with pytest.raises(UserError, match="give --attributes"):
        perturb(path, "attributes", None, out)
    (tmp_path / "val_sceneGraphs.json").write_text(json.dumps({"1": {"objects": {"2": {"attributes": ["wooden"]}}}}))
    assert perturb(path, "attributes", None, out)["changed"] == 1


def test_perturb_masks_vqa_files_and_replaces_nothing_else(tmp_path, workspace):
    questions, terms = write_subset(tmp_path, "val2014", [10, 20]), tmp_path / "terms.json"
    terms.write_text('["it 10"]')
    out = tmp_path / "masked" / questions.name
    result, _ = cli(workspace, "perturb", questions, "--mask", "attributes", "--attributes", terms, "--out", out)
    assert (result["questions"], result["changed"]) == (2, 1)
    masked = json.loads(out.read_text())
    assert masked["data_subtype"] == "val2014"
    assert [question["question"] for question in masked["questions"]] == [f"Is  {MASK} {MASK}?\n", "Is  it 20?\n"]
    assert [example["references"] for example in read("vqa", out)] == [["yes", "2"] * 5] * 2
    for taken in questions, terms:
        with pytest.raises(UserError, match="name another file"):
            perturb(questions, "attributes", terms, taken)
    with pytest.raises(UserError, match="entry annotations: Expected `object`"):
        perturb(tmp_path / "v2_mscoco_val2014_annotations.json", "attributes", terms, out)


def test_the_attribute_mask_gives_lrtas_published_example(real_data, tmp_path):
    folder = real_data / "image" / "gqa"
    published = json.loads((folder / "lrta_attribute_masked_example.json").read_text())
    ((number, entry),) = published.items()
    original = {key: value for key, value in entry.items() if key != "question_orig"}
    (path := tmp_path / "questions.json").write_text(
        json.dumps({number: original | {"question": entry["question_orig"]}})
    )
    for attributes in folder / "attributes.txt", None:
        perturb(path, "attributes", attributes, tmp_path / "out.json")
        assert json.loads((tmp_path / "out.json").read_text()) == published


@needs_spacy
@pytest.mark.slow
def test_relations_are_the_same_on_ray(monkeypatch):
    questions = [f"Who is walking with {number} dogs?" for number in range(300)]
    here = perturbing.mask_questions(questions, None)
    monkeypatch.setattr(perturbing, "FEW_QUESTIONS", 0)
    monkeypatch.setattr(perturbing, "SHARD_QUESTIONS", 64)
    assert perturbing.mask_questions(questions, None) == here
