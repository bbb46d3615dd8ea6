"""Tags from captions, their scores, and the files that they are read from."""

import gzip
import json
from collections import Counter
from zipfile import ZipFile

import numpy as np
import pyarrow as pa
import pytest
import torch

from vqa_ray.config import Labels, WordVectors
from vqa_ray.datasets import read_examples
from vqa_ray.datasets.examples import Example, table_of
from vqa_ray.errors import UserError
from vqa_ray.features.index import SCHEMA, Index
from vqa_ray.features.stored import some_rows
from vqa_ray.features.stream import pin_stream
from vqa_ray.recipes import load_job
from vqa_ray.tasks.scoring import score
from vqa_ray.tasks.tags import counts
from vqa_ray.tasks.tags.content import content_words
from vqa_ray.tasks.tags.metrics import Ranked, TagScorer
from vqa_ray.tasks.tags.settings import Tags
from vqa_ray.tasks.tags.vocabulary import Vocabulary

DATA = ["data.format=coco", "data.annotations=a", "data.media=b"]
VECTORS = {"</s>": [0, 1], "Bush": [9, 9], "bush": [1, 2], "Paris": [3, 4], "New_York": [5, 5], "café": [5, 0]}


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("The man's two DOGS don't sit next to a T-shirt.", "man dogs sit t-shirt"),
        ("An x-ray won't show a jack-o-lantern's well-lit face", "x-ray show jack lantern well lit face"),
        ("می\u200cدود", "می\u200cدود"),
        ("3 cats, 10:30, 3d tv/radio =SUM(A1)", "cats 3d tv radio sum a1"),
        ("Cafe\u0301\u00a0naïve “quoted”…", "café naïve quoted"),
        ("एक कुत्ता। 猫", "एक कुत्ता 猫"),
        ("it is on the ...", ""),
    ],
)
def test_content_words(caption, expected):
    assert content_words(caption) == expected.split()


@pytest.mark.parametrize("seed", range(5))
def test_an_items_tags_are_its_most_frequent_words_with_ties_in_alphabetical_order(seed, monkeypatch):
    monkeypatch.setattr(counts, "ITEMS_AT_ONCE", 7)
    rng, pool = np.random.default_rng(seed), ["Zebra", "zebra,", "ant", "bee-ant", "the", "cow", "dog", "elk", "!"]
    items = [[" ".join(rng.choice(pool, rng.integers(4))) for _ in range(rng.integers(1, 4))] for _ in range(40)]
    references, settings = pa.chunked_array([items[:25], items[25:]]), Tags(per_item=2)
    vocabulary = Vocabulary.fit(references, settings, lambda tags: np.ones((len(tags), 2), np.float16))
    bags = [Counter(content_words(" ".join(captions))) for captions in items]
    for bag, weights in zip(bags, vocabulary.weights(references, settings).toarray(), strict=True):
        best = sorted(bag, key=lambda word: (-bag[word], word))[:2]
        expected = [bag[tag] / sum(map(bag.get, best)) if tag in best else 0 for tag in vocabulary.tags]
        assert weights == pytest.approx(expected)
    assert vocabulary.shares == pytest.approx([np.mean([tag in bag for bag in bags]) for tag in vocabulary.tags])
    assert counts.are_wordless(references).tolist() == [not bag for bag in bags]
    assert counts.are_wordless(references, ["Ant"]).tolist() == [bag.keys() <= {"ant"} for bag in bags]


def test_the_vocabulary_drops_rare_unwanted_and_vectorless_words():
    references = pa.chunked_array([[["cat dog photo odd"], ["cat dog photo"], ["cat elk"], ["elk cat"]]])

    def fit(**settings):
        return Vocabulary.fit(
            references, Tags(**{"min_count": 2} | settings), lambda tags: np.array([[tag != "dog"] for tag in tags])
        )

    assert fit(stop_words="Photo").tags == ["cat", "elk"]
    assert fit(size=1).tags == fit().commonest(1) == ["cat"]
    with pytest.raises(UserError, match=r"lower tags\.min_count"):
        fit(min_count=5)
    with pytest.raises(UserError, match="holds none of the training tags"):
        fit(stop_words="cat, elk, photo")


def test_precision_and_recall_on_a_worked_case():
    captions = [["A dog on a red sofa.", "The dog's ball"], ["a traffic light"], ["it is"]]
    tags = [["dog", "DOG", "the", "sofas", "ball", "red"], ["traffic light"], ["it"]]
    scores = score(TagScorer(table_of([Example("", None, own) for own in captions])), tags)
    assert scores == pytest.approx({"precision_at_5": (2 / 5 + 1 / 5) / 2, "recall_at_5": (2 / 4 + 1 / 2) / 2})


def test_category_precision_ranks_the_labelled_items_and_shares_ties():
    labels = [["cat"], ["cat", "hot dog"], [], ["hot dog"], None]
    scorer = TagScorer(table_of([Example("", None, ["x"], labels=own) for own in labels]), k=2)
    matches = np.array([[0.9, 0], [0.8, 0.5], [0.1, 0.5], [0.2, 0.7], [1, 1]])
    name = "category_precision_at_2"
    scores = score(scorer, [Ranked([], row) for row in matches])
    assert (scores[f"{name}/cat"], scores[f"{name}/hot_dog"], scores[name]) == (1, 0.75, 0.875)
    assert score(scorer, [[]] * 5)[name] == 0.5
    alike = TagScorer(table_of([Example("", None, ["x"], labels=["C#", "C++"])]), k=2)
    assert list(score(alike, [[]]))[-2:] == [f"{name}/c", f"{name}/c.2"]


def word2vec(separator):
    rows = (word.encode() + b" " + np.array(values, "<f4").tobytes() + separator for word, values in VECTORS.items())
    return b"6 2\n" + b"".join(rows)


def test_word2vec_and_glove_files_give_the_same_encoder(tmp_path, workspace):
    text = "".join(f"{word} {x} {y}\r\n" for word, (x, y) in VECTORS.items())
    files = {
        "glove.txt": text.encode("utf-8-sig"),
        "words.vec": f"6 2\n{text}".encode(),
        "words.bin": word2vec(b"\n"),
        "words.bin.gz": gzip.compress(word2vec(b"")),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    with ZipFile(tmp_path / "words.zip", "w") as archive:
        archive.writestr("model.bin", word2vec(b""))
    for name in [*files, "words.zip"]:
        encoder = pin_stream(WordVectors(encoder=str(tmp_path / name)), workspace).encoder(False, "auto")
        texts = [b"bush", "paris unheard café".encode(), b"unheard"]
        assert np.concatenate(encoder(texts)).tolist() == [[1, 2], [4, 2], [0, 0]], name


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (word2vec(b"")[:-3], "cut short or damaged at word 6"),
        (b"\xba\x16\x4f\x2f fastText", "should start as word2vec's do"),
        (b"99999999999 2\n", "at word 1"),
        (b"1 2\ncat 0.12345 0.54321\n", "as a text file would"),
    ],
)
def test_a_damaged_binary_file_is_named(tmp_path, workspace, content, message):
    (path := tmp_path / "words.bin").write_bytes(content)
    with pytest.raises(UserError, match=message):
        pin_stream(WordVectors(encoder=str(path)), workspace)


def test_instances_are_found_beside_the_captions(toys, tmp_path):
    def labels(path, wanted=True):
        return read_examples(Labels(format="coco", annotations=path), wanted)["labels"].to_pylist()

    expected = labels(folder := toys.root / "coco")
    assert all(len(own) == 2 and all(" " in name for name in own) for own in expected)
    with ZipFile(tmp_path / "annotations.zip", "w") as archive:
        for file in folder.iterdir():
            archive.write(file, f"annotations/{file.name}")
    assert labels(tmp_path / "annotations.zip") == labels(folder / "captions_val.json") == expected
    assert set(labels(folder, False)) == {None}

    (captions := tmp_path / "captions.json").write_bytes((folder / "captions_val.json").read_bytes())
    instances = json.loads((folder / "instances_val.json").read_bytes())
    some = instances | {"images": instances["images"][:2], "annotations": instances["annotations"][:2]}
    some["annotations"].append(instances["annotations"][-1])
    (tmp_path / "instances_default.json").write_text(json.dumps(some))
    assert labels(captions)[:3] == [expected[0], [], None]
    (tmp_path / "instances_default.json").write_text(json.dumps(some | {"categories": []}))
    with pytest.raises(UserError, match=r"instances_default\.json: an annotation has the category"):
        labels(captions)
    (tmp_path / "instances.json").write_text(json.dumps(instances))
    assert labels(captions) == expected


def test_real_instances_give_the_eighty_categories_names(real_data):
    examples = read_examples(Labels(format="coco", annotations=real_data / "image/coco-original/annotations"), True)
    assert examples["labels"].null_count == 21
    assert "dining table" in TagScorer(examples, 5).categories


@pytest.mark.parametrize("seed", range(5))
def test_a_search_gives_the_exact_best(seed):
    rng = np.random.default_rng(seed)
    points, query = rng.normal(size=(3000, 40)).astype(np.float16), rng.normal(size=40)
    names = [f"{number:04}" for number in range(3000)]
    items = pa.table([names, [name.encode() for name in names], names], schema=SCHEMA)
    index = Index.of((items[start : start + 700], points[start : start + 700]) for start in range(0, 3000, 700))
    found = index.nearest(torch.tensor(query), 300)
    assert [int(item["media"]) for item in found] == np.argsort(-points.astype(float) @ query)[:300].tolist()
    rows = np.sort(rng.permutation(3000)[:50])
    assert some_rows(pa.concat_tables([items[:0], items[:9], items[9:]]), rows) == items.take(rows)


def test_options_are_lists_in_a_file_and_in_an_override():
    for text in "0.1,1", "[0.1, 1]":
        assert load_job("tags", [*DATA, f"space.ridge={text}"]).space.ridge == (0.1, 1)
    assert load_job("tags-vgg-cca", [*DATA, "train.with_validation=true"]).space.components == (15,)
    for override, message in (
        ("space.metric=cosine,cosin", "'cosine' or 'euclidean'"),
        ("space.ridge=", "at least 1"),
        ("train.learning_rate=1", "unknown key"),
        ("train.with_validation=true", r"give one value.*space\.ridge"),
    ):
        with pytest.raises(UserError, match=message):
            load_job("tags", [*DATA, override])
