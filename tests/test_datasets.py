import json
from collections import Counter
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pytest

from vqa_ray.config import Data
from vqa_ray.datasets import read_examples
from vqa_ray.datasets.locate import locate_media
from vqa_ray.datasets.splits import assign_splits
from vqa_ray.errors import UserError

MSRVTT = {
    "videos": [{"video_id": "a", "split": "validate"}, {"video_id": 7, "split": "train"}],
    "sentences": [{"video_id": v, "caption": c} for v, c in [(7, "un café"), ("a", "a dog"), (7, "a cup"), (7, " ")]],
}
COCO = {
    "images": [{"id": 9, "file_name": "009.jpg"}, {"id": 4, "file_name": "004.jpg"}],
    "annotations": [{"image_id": i, "caption": c} for i, c in [(4, "A dog.\n"), (9, "A cat"), (4, "Un café")]],
}
DAQUAR = "what is on the desk in the image3 ?\nscissor, book\nhow many cups are left of image10 on the image10 ?\n2\n"


def data(kind="msrvtt", annotations=".", media=".", **settings):
    return Data(format=kind, annotations=annotations, media=media, **settings)


def read(kind, path):
    return read_examples(data(kind, path)).to_pylist()


def test_msrvtt_reads_alike_from_a_file_a_folder_and_a_zip(tmp_path):
    (file := tmp_path / "labels.json").write_text(json.dumps(MSRVTT, ensure_ascii=False), "utf-8-sig")
    examples = read("msrvtt", file)
    assert [(e["media"], e["split"], e["references"]) for e in examples] == [
        ("a", "val", ["a dog"]),
        ("7", "train", ["un café", "a cup"]),
    ]
    assert read("msrvtt", tmp_path) == examples
    with ZipFile(tmp_path / "labels.zip", "w") as archive:
        archive.write(file, "inner/labels.json")
        archive.writestr("__MACOSX/._labels.json", b"\0\5")
        archive.writestr("readme.txt", "notes")
    assert read("msrvtt", tmp_path / "labels.zip") == examples
    with pytest.raises(UserError, match="keep one"):
        read("msrvtt", tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "truncated"),
        (json.dumps({"images": []}), "missing required field `videos`"),
        (json.dumps(MSRVTT | {"sentences": []}), "has no sentences"),
        (json.dumps({"videos": MSRVTT["videos"]}), "has no sentences"),
        (json.dumps(MSRVTT | {"sentences": [{"video_id": "z", "caption": "x"}]}), "does not list: z"),
        (json.dumps(MSRVTT | {"videos": [{"video_id": "a", "split": "tran"}]}), "did you mean train"),
        (json.dumps(MSRVTT | {"videos": [*MSRVTT["videos"], {"video_id": "a", "split": "test"}]}), "one split holds a"),
    ],
    ids=range(7),
)
def test_bad_msrvtt_is_named(tmp_path, text, message):
    (tmp_path / "labels.json").write_text(text)
    with pytest.raises(UserError, match=f"labels.json.*{message}"):
        read("msrvtt", tmp_path)


def test_splits_that_overlap_are_named_with_their_files(tmp_path):
    for split in "train", "test":
        (tmp_path / f"{split}.json").write_text(json.dumps(MSRVTT).replace("validate", split))
    with pytest.raises(UserError, match=r"more than one split holds a, in .*test\.json and .*train\.json"):
        read("msrvtt", tmp_path)


def test_msvd_files_are_found_by_either_name(tmp_path):
    (tmp_path / "labels.json").write_text(json.dumps(MSRVTT).replace('"a"', '"video0"').replace(": 7", ': "video1"'))
    (tmp_path / "youtube_mapping.txt").write_bytes(b"\xef\xbb\xbf-4ws_5_15 vid1\r\nx_1_2 vid2\r\n\r\n")
    for name in "-4ws_5_15.avi", "video1.avi":
        (tmp_path / name).touch()
    settings = data("msrvtt", tmp_path / "labels.json", tmp_path)
    found = locate_media(read_examples(settings), settings)
    assert found == {"video0": tmp_path / "-4ws_5_15.avi", "video1": tmp_path / "video1.avi"}


def test_a_missing_image_never_takes_the_file_that_is_named_like_its_id(tmp_path):
    images = [{"id": number + 1, "file_name": f"{number}.jpg"} for number in range(3)]
    (tmp_path / "labels.json").write_text(
        json.dumps({"images": images, "annotations": [{"image_id": 1, "caption": "a"}]})
    )
    for name in "0.jpg", "2.jpg":
        (tmp_path / name).touch()
    settings = data("coco", tmp_path, tmp_path)
    assert locate_media(read_examples(settings), settings).keys() == {"0.jpg", "2.jpg"}


def test_a_damaged_zip_is_named(tmp_path):
    with ZipFile(path := tmp_path / "labels.zip", "w", ZIP_DEFLATED) as archive:
        archive.writestr("labels.json", json.dumps(MSRVTT))
    path.write_bytes(path.read_bytes()[:41] + b"\xff" * 9 + path.read_bytes()[50:])
    with pytest.raises(UserError, match=r"labels\.zip cannot be unpacked"):
        read("msrvtt", path)


def test_coco_takes_its_splits_from_the_published_names(tmp_path):
    with ZipFile(path := tmp_path / "annotations.zip", "w") as archive:
        archive.writestr("annotations/captions_val2017.json", json.dumps(COCO))
        archive.writestr("annotations/instances_val2017.json", json.dumps(COCO | {"annotations": [{"bbox": []}]}))
    assert [(e["media"], e["split"], e["references"], e["alias"]) for e in read("coco", path)] == [
        ("009.jpg", None, ["A cat"], "9"),
        ("004.jpg", None, ["A dog.", "Un café"], "4"),
    ]
    (tmp_path / "captions_train2017.json").write_text(json.dumps(COCO).replace('"00', '"10'))
    assert [example["split"] for example in read("coco", tmp_path)] == ["val", "val", "train", "train"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"annotations": []}, "has no captions"),
        ({"annotations": [{"image_id": 4, "bbox": []}]}, r"missing required field `caption` - at `\$.annotations\[0\]"),
        ({"annotations": [{"image_id": 5, "caption": "x"}]}, "does not list: 5"),
        ({"images": [*COCO["images"], {"id": 4, "file_name": "other.jpg"}]}, "two images have the id 4"),
        ({"images": [*COCO["images"], {"id": 5, "file_name": "004.jpg"}]}, "lists 004.jpg twice"),
    ],
)
def test_bad_coco_is_named(tmp_path, change, message):
    (tmp_path / "labels.json").write_text(json.dumps(COCO | change))
    with pytest.raises(UserError, match=f"labels.json.*{message}"):
        read("coco", tmp_path)


def test_daquar_takes_the_image_out_of_the_question(tmp_path):
    (tmp_path / "qa.train.txt").write_bytes(DAQUAR.replace("\n", " \r\n\r\n").encode("utf-8-sig"))
    (tmp_path / "qa.txt").write_text(DAQUAR)
    (tmp_path / "train_images_list.txt").write_text("image3\nimage10\n")
    assert [tuple(example.values())[:5] for example in read("daquar", tmp_path)] == [
        ("image3", "train", ["book, scissor"], "what is on the desk ?", []),
        ("image10", "train", ["2"], "how many cups are left of image ?", ["single_answer"]),
    ]


def test_bad_daquar_is_named(tmp_path):
    (tmp_path / "qa.train.txt").write_text(DAQUAR.replace("scissor, book\n", ""))
    with pytest.raises(UserError, match="line 1: the question has no answer"):
        read("daquar", tmp_path)
    (tmp_path / "qa.train.txt").write_text(DAQUAR)
    (tmp_path / "qa.test.txt").write_text(DAQUAR)
    with pytest.raises(UserError, match="more than one split holds image10, image3"):
        read("daquar", tmp_path)
    (tmp_path / "qa.37.train.txt").write_text(DAQUAR)
    with pytest.raises(UserError, match="several files for one split"):
        read("daquar", tmp_path)


def test_annotations_and_media_can_be_given_for_each_split(tmp_path):
    for split, image in ("train", "image1"), ("test", "image2"):
        (tmp_path / split / "deep").mkdir(parents=True)
        (tmp_path / split / "deep" / f"{image}.PNG").touch()
        (tmp_path / split / "labels.txt").write_text(f"what is in the {image} ?\nbed\n")
    folders = {split: tmp_path / split for split in ("train", "test")}
    settings = data("daquar", folders, folders)
    examples = read_examples(settings)
    assert examples["split"].to_pylist() == ["train", "test"]
    assert locate_media(examples, settings)["image2"] == tmp_path / "test" / "deep" / "image2.PNG"
    (tmp_path / "test" / "deep" / "image2.jpg").touch()
    with pytest.raises(UserError, match="image2 could be"):
        locate_media(examples, settings)


def test_the_published_data_sets_have_their_published_sizes(real_data):
    clips = read("msrvtt", real_data / "video" / "msrvtt-annotations")
    assert Counter(clip["split"] for clip in clips) == {"train": 6513, "val": 497, "test": 2990}
    assert sum(len(clip["references"]) for clip in clips) == 200_000
    for kind, folder, labels, count in (
        ("msrvtt", "video/msvd-sample", ".", 3),
        ("coco", "image/coco-original", "annotations", 100),
    ):
        settings = data(kind, real_data / folder / labels, real_data / folder)
        assert len(locate_media(read_examples(settings), settings)) == count
    questions = read("daquar", real_data / "image" / "daquar")
    assert Counter(q["split"] for q in questions) == {"train": 6795, "test": 5673}
    assert Counter(q["split"] for q in questions if q["kinds"]) == {"train": 6149, "test": 5076}


@pytest.mark.parametrize("given", [None, "train"])
def test_a_file_keeps_its_side_as_the_labels_grow(given):
    keys = [str(key) for key in np.random.default_rng(0).integers(3000, size=6000)]
    sides = assign_splits(keys, [given] * len(keys), data(), True)
    assert len(set(zip(keys, sides, strict=True))) == len(set(keys))
    assert assign_splits(keys[500:0:-1], [given] * 500, data(), True) == sides[500:0:-1]
    assert assign_splits(keys, [given] * len(keys), data(split_seed=1), True) != sides
    assert sides.count("val") == pytest.approx(600, rel=0.2)
    assert sides.count("test") == pytest.approx(0 if given else 600, rel=0.2)


@pytest.mark.parametrize("seed", range(20))
def test_neither_a_group_nor_the_same_bytes_are_ever_divided(seed):
    rng = np.random.default_rng(seed)
    keys = list(map(str, rng.integers(400, size=150)))
    groups = [str(group) if group < 80 else None for group in rng.integers(100, size=150)]
    sides = assign_splits(keys, [None] * 150, data(val_share=0.3, test_share=0.3), True, groups)
    assert set(sides) == {"train", "val", "test"}
    for names in keys, groups:
        named = {(name, side) for name, side in zip(names, sides, strict=True) if name}
        assert len(named) == len(dict(named))
    assert (
        assign_splits(keys[::-1], [None] * 150, data(val_share=0.3, test_share=0.3), True, groups[::-1]) == sides[::-1]
    )


def test_a_file_with_no_split_follows_its_group():
    assert assign_splits(list("abcd"), ["test", None, "train", None], data(), False, list("xxyy")) == [
        *("test", "test", "train", "train")
    ]


@pytest.mark.parametrize("seed", range(20))
def test_a_few_files_still_give_a_validation_split(seed):
    assert "val" in assign_splits(list("abcde"), [None] * 5, data(split_seed=seed), True)


def test_the_same_bytes_in_two_splits_stay_held_out():
    keys, given = ["x", "x", "x", "y", "y", "z"], ["train", "test", None, "val", "train", "train"]
    assert assign_splits(keys, given, data(), False) == [None, "test", "test", "val", None, "train"]
