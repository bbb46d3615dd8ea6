"""Users' own tables, as people and their tools save them."""

import csv
import gzip
import json
import re
from io import StringIO
from unicodedata import normalize
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest

from vqa_ray.config import Data
from vqa_ray.datasets import read_examples
from vqa_ray.datasets.locate import locate_media
from vqa_ray.errors import UserError
from vqa_ray.features.dataset import Dataset
from vqa_ray.recipes import load_job

HEADER = ["media", "question", "answer", "split"]
ROWS = [
    ["a.jpg", "How many?", "2", "train"],
    ["a.jpg", 'Is it "red", or blue; say?', "no", "train"],
    ["sub/café 1.png", "Which agent?", "007", "val"],
    ["b", "What is left?", "None", "test"],
    ["007", "Which code?", "NA", "train"],
    ["007", "How long?", "1.50", "train"],
]
EXPECTED = [(media, question, [answer], split) for media, question, answer, split in ROWS]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
FRAME = pd.DataFrame(RECORDS)


def delimited(rows=(HEADER, *ROWS), **dialect):
    csv.writer(text := StringIO(), **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def saved(folder, content, name="labels.csv"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def read(path, asks=True, shown=("media", "question", "references", "split"), **columns):
    examples = read_examples(Data(annotations=path, media=".", columns=columns), asks=asks)
    return [tuple(example.values()) for example in examples.select(shown).to_pylist()]


FORMS = {
    "clean.csv": delimited(),
    "bom.csv": delimited().encode("utf-8-sig"),
    "crlf.csv": delimited(lineterminator="\r\n"),
    "old mac.csv": delimited(lineterminator="\r"),
    "semicolons.csv": delimited(delimiter=";"),
    "pipes.txt": delimited(delimiter="|"),
    "quoted.CSV": delimited(quoting=csv.QUOTE_ALL),
    "tabs.tsv": delimited(delimiter="\t"),
    "tabs, misnamed.csv": delimited(delimiter="\t"),
    "empty rows.csv": delimited([[], HEADER, [""] * 4, *ROWS[:3], [], [" "], *ROWS[3:], [""] * 4, []]),
    "title.csv": delimited([["Photos, 2026; media", "", "", ""], ["Question"], [], HEADER, *ROWS], delimiter=";"),
    "quoted title.csv": '"Best" photos\n' + delimited(),
    "notes.csv": delimited([[*HEADER, ""], *([*row, "see also\nb.jpg, c.jpg"] for row in ROWS)]),
    "packed.CSV.GZ": gzip.compress(delimited().encode()),
    "typed.csv": "".join(" , ".join(f'"{cell}" ' for cell in row) + "\n" for row in [HEADER, ROWS[0]])
    + delimited(ROWS[1:]),
    "sep line.csv": "sep=;\r\n" + delimited(delimiter=";"),
    "upper case.csv": delimited([[" Media", "QUESTION ", "Answer", "Split"], *ROWS]),
    "file name.csv": delimited([["File Name", *HEADER[1:], "image_id"], *([*row, "1"] for row in ROWS)]),
    "padded.csv": delimited([[f" {cell}\xa0" for cell in row] for row in [HEADER, *ROWS]]),
    "other columns.csv": delimited([["", *HEADER, "answer type", ""], *(["1", *row, "x" * 2**18, ""] for row in ROWS)]),
    "joined.csv": delimited([HEADER, *ROWS[:2]]) + "\ufeff" + delimited([HEADER, *ROWS[2:]]),
    "windows.csv": delimited().replace("sub/", ".\\sub\\"),
    "macos.csv": normalize("NFD", delimited()),
    "kept zeros.csv": delimited([[re.sub("^007$", '="007"', cell) for cell in row] for row in [HEADER, *ROWS]]),
    "not yet asked.csv": delimited([HEADER, *ROWS, ["later.jpg"]]),
    "packed.csv.gz": gzip.compress(delimited().encode()),
    "pandas.csv": FRAME.to_csv(),
    "list.json": json.dumps(RECORDS, indent=2),
    "bom.json": json.dumps(RECORDS, ensure_ascii=False).encode("utf-8-sig"),
    "numbers.json": json.dumps(RECORDS).replace('"2"', "2").replace('"1.50"', "1.50"),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}),
    "lines.json": FRAME.to_json(orient="records", lines=True),
    "pandas.json": FRAME.to_json(),
    "index.json": FRAME.to_json(orient="index"),
    "columns.json": json.dumps(FRAME.to_dict("list")),
    "crlf.jsonl": "\r\n\r\n".join(map(json.dumps, RECORDS)).replace('"2"', "2"),
    "pandas.parquet": FRAME.set_axis(list("uvwxyz")).astype({"split": "category"}).to_parquet(),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_table_gives_the_same_examples_however_it_is_saved(tmp_path, name):
    assert read(saved(tmp_path, FORMS[name], name)) == EXPECTED


@pytest.mark.parametrize("name", ["a.jpg", "img1"])
def test_a_cell_of_several_lines_may_come_before_the_files_name(tmp_path, name):
    path = saved(tmp_path, delimited([("caption", "image"), ("A dog.\nIt runs.", name)]))
    assert read(path, False, ["media", "references"]) == [(name, ["A dog. It runs."])]


@pytest.mark.parametrize("seed", range(30))
def test_any_texts_survive_any_dialect(tmp_path, seed):
    rng = np.random.default_rng(seed)
    texts = ["x" + "".join(rng.choice(list("ab,;|'\" é猫=#\\\n"), rng.integers(12))) for _ in range(20)]
    dialect = {"delimiter": rng.choice(list(",;\t|")), "lineterminator": rng.choice(["\n", "\r\n"])}
    path = saved(tmp_path, delimited([["caption", "media"], *((text, n) for n, text in enumerate(texts))], **dialect))
    assert read(path, False, ["references"]) == [([" ".join(text.split())],) for text in texts]


def test_a_tsv_that_quotes_nothing_keeps_its_quotes(tmp_path):
    path = saved(tmp_path, 'media\tcaption\na\t"Stop" sign\nb\ta 5" nail\nc\t"a ""Go""\nsign"\n', "labels.tsv")
    assert read(path, False, ["references"]) == [(['"Stop" sign'],), (['a 5" nail'],), (['a "Go" sign'],)]


@pytest.mark.parametrize("name", ["val", "valid", "validate", "Validation", " VAL "])
def test_each_name_of_the_validation_split_is_read(tmp_path, name):
    path = saved(tmp_path, f"media,caption,split\na,x,{name}\na,y,\nb,z,\n")
    assert read(path, False) == [("a", None, ["x", "y"], "val"), ("b", None, ["z"], None)]


SEVERAL = {
    "rows.csv": "media,question,answer\na,Why?,2\nb,Why?,no\na,Why?,it's two\n",
    "columns.csv": "media,question,Answer 1,answer_2,answer3\na,Why?,2,it's two,\nb,Why?,,,no\n",
    "same name.csv": "media,question,answer,answer\na,Why?,2,it's two\nb,Why?,no\n",
    "pandas.csv": pd.DataFrame(
        {"media": ["a", "b"], "question": "Why?", "answer": [["2", "it's two"], ["no"]]}
    ).to_csv(),
    "numpy.csv": delimited([HEADER[:3], ["a", "Why?", np.array(["2", "it's two"])], ["b", "Why?", "no"]]),
    "lists.jsonl": '{"media": "a", "question": "Why?", "answers": [2, "it\'s two", null]}\n'
    '{"media": "b", "question": "Why?", "answers": "no"}',
    "vqa.parquet": pd.DataFrame(
        {
            "media": ["a", "b"],
            "question": "Why?",
            "answers": [[{"answer": a} for a in own] for own in (["2", "it's two"], ["no"])],
        }
    ).to_parquet(),
}


@pytest.mark.parametrize("name", SEVERAL)
def test_several_answers_to_one_question_are_its_references(tmp_path, name):
    examples = read(saved(tmp_path, SEVERAL[name], name), shown=["id", "references"])
    assert examples == [("a-1", ["2", "it's two"]), ("b-1", ["no"])]


@pytest.mark.parametrize("name", ["labels.parquet", "labels.jsonl"])
@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        ([2, 0, None], [["2"], ["0"], []]),
        ([True, False, None], [["true"], ["false"], []]),
        ([10**10, 0, None], [["10000000000"], ["0"], []]),
        ([0.1, 2.5, np.nan], [["0.1"], ["2.5"], []]),
    ],
)
def test_numbers_and_truth_values_are_read_as_their_text(tmp_path, name, answers, expected):
    records = [{"media": media, "question": "?", "answer": answer} for media, answer in enumerate(answers)]
    content = pd.DataFrame(records).to_parquet() if "parquet" in name else "\n".join(map(json.dumps, records))
    assert read(saved(tmp_path, content, name), shown=["media", "references"]) == [*zip("012", expected, strict=True)]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (["red", None, np.nan, True], ["red", "true"]),
        ([np.str_("red"), np.int64(2)], ["red", "2"]),
        ([{"answer": "red", "answer_id": 1}], ["red"]),
        ([], []),
        ('["a\\/b", "\\ud83d\\udc08", 1.50]', ["a/b", "🐈", "1.50"]),
        *[(text, [text]) for text in ("[1, 2]", "[man's hat]", "[unclear] hat")],
    ],
)
def test_a_list_in_a_cell_is_read_as_its_writer_meant(tmp_path, cell, expected):
    assert read(saved(tmp_path, delimited([HEADER[:3], ["a", "Why?", cell]])), shown=["references"]) == [(expected,)]


def test_a_row_is_a_header_only_if_every_cell_is(tmp_path):
    path = saved(tmp_path, "photo,caption\nphoto,a cat\nPhoto,Caption\n")
    assert read(path, False, ["media", "references"]) == [("photo", ["a cat"])]


def test_one_wording_with_two_ids_or_two_sets_of_choices_is_two_questions(tmp_path):
    rows = "a,Which?,x,1,,\na,Which?,y,2,,\na,Which?,z,2,,\nb,Which?,x,,x,y\nb,Which?,u,,u,v\nb,Which?,y,,y,x\n"
    path = saved(tmp_path, "media,question,answer,question_id,choice1,choice2\n" + rows)
    assert read(path, shown=["id", "references", "choices"]) == [
        ("1", ["x"], None),
        ("2", ["y", "z"], None),
        ("b-1", ["x", "y"], ["x", "y"]),
        ("b-2", ["u"], ["u", "v"]),
    ]


def test_the_job_can_name_any_column(tmp_path):
    path = saved(tmp_path, "Titre\n\nmedia;Photo n°;Frage;Ann;Bob;Split;group\nprint;a;Why?;no;NA;50/50;g\n")
    names = {"media": "photo N°", "question": "Frage", "answer": ["Ann", "bob"], "split": ""}
    assert read(path, **names) == [("a", "Why?", ["no", "NA"], None)]
    with pytest.raises(UserError, match=r"data\.columns\.group names Folder, but the columns are media, Photo n°"):
        read(path, group="Folder", **names)


def test_one_table_serves_every_task(tmp_path):
    path = saved(
        tmp_path,
        'image,caption,question,answer,choice1,choice2,labels\na,A cat,Who?,cat,dog,cat,"[""pet"", ""cat""]"\n'
        "a,It sleeps,Where?,bed,,,bed\n",
    )
    assert read(path, False, ["references", "labels"]) == [(["A cat", "It sleeps"], ["pet", "cat", "bed"])]
    assert read(path, True, ["references", "choices", "captions"]) == [
        (["cat"], ["dog", "cat"], ["A cat"]),
        (["bed"], None, ["It sleeps"]),
    ]


def test_a_folder_or_zip_of_tables_takes_its_splits_from_their_names(tmp_path):
    files = {"train.csv": "media,caption\na,x\n", "Validation.jsonl": '{"media": "b", "caption": "y"}'}
    junk = {".DS_Store": "\0", "._train.csv": "\0\5", "Thumbs.db": "\0", "~$train.csv": "\0"}
    (folder := tmp_path / "labels").mkdir()
    with ZipFile(tmp_path / "labels.zip", "w") as archive:
        for name, content in (files | junk).items():
            archive.write(saved(folder, content, name), f"export/{name}")
    for path in folder, tmp_path / "labels.zip":
        assert read(path, False, ["media", "split"]) == [("b", "val"), ("a", "train")]
    assert read(folder / "Validation.jsonl", False, ["split"]) == [(None,)]
    saved(folder, files["train.csv"], "train copy.csv")
    with pytest.raises(UserError, match=r"train\.csv, row 2 repeats .*train copy\.csv, row 2; keep one"):
        read(folder, False)


def test_a_zips_folders_and_a_json_files_keys_give_splits(tmp_path):
    with ZipFile(tmp_path / "labels.zip", "w") as archive:
        archive.writestr("test/metadata.csv", "media,caption\na,x\n")
        archive.writestr("train/metadata.csv", "media,caption\nb,y\n")
    keyed = {"test": [{"media": "a", "caption": "x"}], "train": [{"media": "b", "caption": "y"}]}
    for path in tmp_path / "labels.zip", saved(tmp_path, json.dumps(keyed), "labels.json"):
        assert read(path, False, ["media", "split"]) == [("a", "test"), ("b", "train")]


@pytest.mark.parametrize("name", ["labels.csv", "trainval.csv"])
def test_a_test_table_is_never_mixed_into_one_without_a_split(tmp_path, name):
    saved(tmp_path, "media,caption\na,x\n", name)
    saved(tmp_path, "media,caption\nb,y\n", "test.csv")
    with pytest.raises(UserError, match=rf"{name}, row 2 has no split, though the name of .*test\.csv gives one"):
        read(tmp_path, False)
    assert read(tmp_path, False, ["split"], split="") == [(None,), (None,)]


def test_a_table_that_is_given_for_one_split_holds_no_other(tmp_path):
    given = {"validation": saved(tmp_path, "media,caption,split\na,x,val\nb,y,test\n")}
    with pytest.raises(UserError, match=r"row 3 is in test, but was given as data\.annotations\.val;"):
        read(given, False)
    assert read(given, False, ["split"], split="") == [("val",), ("val",)]
    with pytest.raises(UserError, match=r"labels\.csv, row 3 and .*more\.csv, row 2: more than one split holds b"):
        read(given | {"train": saved(tmp_path, "media,caption\nb,z\n", "more.csv")}, False, split="")


TOP = "Title\nmedia,question,answer,split\na.jpg,Why?,no,train\n"
AMBIGUOUS = [
    (
        "a.csv",
        TOP + "b.jpg,Red, or blue?,red,train\n",
        ", row 4 has 5 cells and the header 4; put a text that holds ','",
    ),
    ("a.csv", TOP + 'b.jpg,"Why?,no,train\n', ", row 4: a quote does not close its cell"),
    ("a.csv", TOP + 'b.jpg,"Why?,no,\nc.jpg,Is it 5",no,\n', ", row 4: a quote is left open"),
    ("a.csv", 'question,media\n"A nail,img1\nOf 5",img2\n', ", row 2: a quote is left open"),
    ("a.csv", "media,question,answer,\na,Why?,no\nb,Red, or blue?,red\n", ", row 3 has 4 cells and the header 3"),
    ("a.csv", TOP + "question,media,answer,split\n", ", row 4 is another header"),
    (
        "a.csv",
        TOP + "b.jpg,Why?,no,\nc.jpg,Why?,no,test\nd.jpg,Why?\ne.jpg,Why?\n",
        ", row 4 has no split, as merged cells",
    ),
    ("a.csv", "media,question,group\na,?,Ann\nb,?,\nc,?,Bob\n", ", row 3 has no group, as merged cells"),
    ("a.csv", TOP + "b.jpg,Why?,['a' ... 'z'],\n", ", row 4: its answer starts as a list"),
    ("a.csv", "media,question,answer,question2,answer2\n", ": a row has several questions (question, question2)"),
    ("a.csv", "media,question,question_id\na,Why?,1\nb,Why?,1\n", ", row 2 and "),
    ("a.jsonl", '{"media": "a", "question": "?"}\n{"media": "b", "query": "?"}', ", row 2 has no question, but query"),
    ("a.csv", TOP + ",And why?,no,train\n", ", row 4 names no file"),
    ("a.csv", TOP + "b.jpg,,no,train\n", ", row 4 has no question"),
    ("a.csv", TOP + "b.jpg,Why?,no,tset\n", ", row 4 has the split tset; did you mean test?"),
    ("a.csv", TOP + "\na.jpg,How?,so,test\n", ", row 5 puts a.jpg in test, and "),
    ("a.csv", TOP + f"b.jpg,Why?,{'o' * 2001},\n", ", row 4: its answer is past the limit of 2000 characters"),
    ("a.csv", (TOP + "b.jpg,Où?,là,\n").encode("cp1252"), " is not UTF-8 text (at line 4); save it as UTF-8"),
    ("a.csv", TOP.encode("utf-16"), " is not UTF-8 text (at line 1)"),
    ("a.csv", "media,question,choices\na,Why?,red; blue\n", ", row 2 has only one choice"),
    ("a.csv", "image,video,question\n", ": the media column could be image, video; rename one"),
    ("a.csv", "media,question,answer,answers\n", ": the answer column could be answer, answers; rename one"),
    ("a.csv", "Bild;Frage\na;b\n", ": no column is named media; the columns are Bild, Frage. Give data.columns.media"),
    ("a.csv", "", " is empty"),
    ("a.xlsx", b"PK", ' is a workbook; save its sheet as "CSV UTF-8"'),
    ("a.jsonl", '{"media": "a", "question": "?"}\n\n{"media": "b", "quest', ", line 3 is not valid JSON"),
    (
        "a.jsonl",
        '{"media": "a", "question": "?"}\n\n{"media": "b", "question": ["?", "!"]}',
        ", row 3: its question is not",
    ),
    ("a.json", '[{"media": "a", "question": "?"}, "b"]', ", row 2: expected an object"),
    ("a.parquet", FRAME.to_parquet()[:-20], " is not a whole Parquet file"),
]


@pytest.mark.parametrize(("name", "content", "message"), AMBIGUOUS, ids=[case[2][2:30] for case in AMBIGUOUS])
def test_an_ambiguous_table_is_refused_with_its_row_and_the_cause(tmp_path, name, content, message):
    with pytest.raises(UserError) as error:
        read(path := saved(tmp_path, content, name))
    assert str(error.value).startswith(f"{path}{message}")


FILES = "a.jpg", "sub/a.jpg", "sub/deep/My Photo.JPG", normalize("NFD", "été.heic"), "v1.2.mp4", "raw", "b.jpg", "b.mov"


def locate(tmp_path, *names):
    for name in (
        *FILES,
        "._a.jpg",
        ".DS_Store",
        "Thumbs.db",
        "a.txt",
        "v1.2.mp4.jpg",
        "cats/1.jpg",
        "backup/photos/a.jpg",
    ):
        (file := tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    path = saved(tmp_path, delimited([("media", "caption"), *((name, "x") for name in names)]))
    data = Data(annotations=path, media=tmp_path / "photos")
    return [path.relative_to(data.media).as_posix() for path in locate_media(read_examples(data), data).values()]


@pytest.mark.parametrize(
    ("name", "file"),
    [
        *[
            (name, "a.jpg")
            for name in (
                "a.jpg",
                "a",
                "./a.jpg",
                "A.JPG",
                "photos/a.jpg",
                "old/A.JPG",
                "C:\\Users\\me\\Pictures\\a.jpg",
            )
        ],
        *[(name, "sub/a.jpg") for name in ("sub/a.jpg", "sub\\a", "/old/disk/sub/a.jpg", "/sub/old/sub/a.jpg")],
        *[(name, FILES[2]) for name in ("My Photo", "my photo.jpg", "deep\\My Photo.JPG", "sub\\\\deep\\\\My Photo")],
        ("été", FILES[3]),
        ("v1.2", "v1.2.mp4"),
        ("v1.2.mp4", "v1.2.mp4"),
        ("raw", "raw"),
    ],
)
def test_a_file_is_found_by_any_of_its_names(tmp_path, name, file):
    assert locate(tmp_path, name) == [file]


def test_a_name_never_takes_another_file(tmp_path):
    assert locate(tmp_path, "cats/a.jpg", "dogs/1.jpg", "a.png", "Thumbs", "._a.jpg", "raw") == ["raw"]
    assert locate(tmp_path, "photos/a.jpg", "other/a.jpg", "other/b.jpg", "cats/new/b.jpg") == ["a.jpg"]
    with pytest.raises(UserError, match=r"labels\.csv, row 3: b could be .*b\.jpg, .*b\.mov; name it in full"):
        locate(tmp_path, "a", "b")
    with pytest.raises(UserError, match=r"row 3: y/a\.jpg and x/a\.jpg could both be"):
        locate(tmp_path, "x/a.jpg", "y/a.jpg")
    for exact, loose in ("cats/1.jpg", "1.jpg"), ("a.jpg", "dogs/a.jpg"):
        with pytest.raises(UserError, match=f"row 3: {loose} could be missing, or be {exact}, which another row names"):
            locate(tmp_path, exact, loose)


def test_a_link_to_a_folder_hides_none_of_its_files(tmp_path):
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos" / "best").symlink_to("cats")
    assert [locate(tmp_path, name) for name in ("cats/1.jpg", "1")] == [["cats/1.jpg"], ["best/1.jpg"]]


def test_splits_with_their_own_folders_may_use_the_same_names(tmp_path, workspace):
    overrides = {}
    for split in "train", "valid":
        (folder := tmp_path / split / "images").mkdir(parents=True)
        (folder / "1.jpg").write_text(split)
        table = saved(folder.parent, f"media,caption\n1.jpg,{split}\n")
        overrides |= {f"data.media.{split}": folder, f"data.annotations.{split}": table}
    examples = Dataset.read(load_job("caption", overrides), workspace).examples
    assert [tuple(row.values()) for row in examples.select(["media", "path", "references"]).to_pylist()] == [
        ("train/1.jpg", str(tmp_path / "train/images/1.jpg"), ["train"]),
        ("val/1.jpg", str(tmp_path / "valid/images/1.jpg"), ["valid"]),
    ]


def test_a_copy_of_a_training_file_is_in_no_test_split(tmp_path, workspace):
    rows = [(f"{kind}{number}", "x", split) for number in range(40) for kind, split in (("a", "train"), ("b", ""))]
    rows += [(f"c{number}", "x", "") for number in range(100, 140)]
    for name, *_ in rows:
        (tmp_path / f"{name}.jpg").write_text(name[1:])
    path = saved(tmp_path, delimited([("media", "caption", "split"), *rows]))
    job = load_job("caption", {"data.annotations": path, "data.media": tmp_path})
    assert {name[0] for name in Dataset.read_split(job, workspace, "test").examples["media"].to_pylist()} == {"c"}


def test_two_names_of_one_file_are_one_example(tmp_path, workspace):
    for name in "7.jpg", "8.jpg":
        (tmp_path / name).write_text(name)
    path = saved(tmp_path, "media,caption\n7,one\n8,other\n7.JPG,two\n")
    dataset = Dataset.read(load_job("caption", {"data.annotations": path, "data.media": tmp_path}), workspace)
    assert dataset.examples.select(["media", "references"]).to_pylist() == [
        {"media": "7", "references": ["one", "two"]},
        {"media": "8", "references": ["other"]},
    ]
