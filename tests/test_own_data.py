"""`check` and the Python API, on a folder and a table."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

import vqa_ray
from tests.manual import write_own_data, write_table
from tests.toys import register
from vqa_ray.cli import app
from vqa_ray.recipes import load_job

HEADER = ["Photo", "Question", "Answer", "Group"]
TEXTS = {"red": "007", "green": "None", "blue": "NA", "yellow": "2", "circle": "no"}


@pytest.fixture
def rows(toys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_own_data(toys, tmp_path)


def own(toys, job, table="labels.csv", media="photos"):
    return [*toys.overrides(job), "data.format=table", f"data.annotations={table}", f"data.media={media}"]


def command(*arguments, status=0):
    done = CliRunner().invoke(app, list(arguments), catch_exceptions=False)
    assert done.exit_code == status, done.output
    return json.loads(done.stdout) if "--json" in arguments else done


def test_check_shows_what_is_missing_doubled_and_left_to_encode(toys, rows, tmp_path):
    photos = tmp_path / "photos"
    shutil.copy(photos / "image1.jpg", photos / "copy.jpg")
    (photos / "image2.jpg").unlink()
    (photos / "image3.jpg").write_bytes(toys.image(3)[:900])
    for name in "unlabelled.png", ".DS_Store", "._image1.jpg", "Thumbs.db":
        (photos / name).write_text(name)
    write_table(tmp_path / "labels.csv", HEADER, [*rows, ("copy", "is it a copy?", "yes")])

    before = command("check", "vqa", *own(toys, "vqa"), "--json")
    assert before["columns"] == {
        str(tmp_path / "labels.csv"): {
            role: [name] for role, name in zip(("media", "question", "answer", "group"), HEADER, strict=True)
        }
    }
    assert [example["references"] for example in before["first_examples"]] == [[row[2]] for row in rows[:5]]
    assert (before["missing"], before["duplicates"], before["unused"]) == (
        ["image2"],
        [["image1", "copy"]],
        ["unlabelled.png"],
    )
    assert before["failures"][0]["reason"].endswith(
        f"labels.csv, row {4 + [row[0] for row in rows].index('image2')} names it"
    )
    assert (sum(before["files"].values()), before["features"]["media"]) == (96, {"stored": 0, "to_encode": 95})

    extracted = vqa_ray.extract("vqa", own(toys, "vqa"))
    after = vqa_ray.check("vqa", own(toys, "vqa"))
    assert after["features"]["media"] == {"stored": 94, "to_encode": 0}
    assert (after["examples"], after["failures"]) == (extracted["examples"], extracted["failures"])
    assert "truncated" in after["failures"][1]["reason"]

    refused = command("check", "vqa", *own(toys, "vqa"), "data.max_lost_share=0", status=1)
    assert "duplicates: 1 (image1 = copy)" in refused.stdout
    assert "more than data.max_lost_share" in refused.stderr


def test_check_loads_neither_ray_nor_torch(toys, rows):
    script = (
        "import sys, vqa_ray; vqa_ray.check('vqa', sys.argv[1:]); print({'ray', 'torch', 'mlflow'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", script, *own(toys, "vqa")], text=True) == "set()\n"


def test_groups_and_copies_stay_on_one_side(toys, rows, tmp_path):
    for number in range(1, 40):
        shutil.copy(tmp_path / "photos" / f"image{number}.jpg", tmp_path / "photos" / f"copy{number}.png")
    copies = [(f"copy{number}", "why?", "no", f"copies {number}") for number in range(1, 40)]
    write_table(tmp_path / "labels.csv", HEADER, [*((*row, row[0][:-1]) for row in rows), *copies])
    vqa_ray.extract("vqa", own(toys, "vqa"))
    features = vqa_ray.read_features("vqa", own(toys, "vqa"))
    side = dict(zip(features.media, features.splits, strict=True))
    assert len(set(side.values())) > 1
    assert all(side[f"copy{number}"] == side[f"image{number}"] for number in range(1, 40))
    assert all(side[f"image{number}"] == side[f"image{number // 10}0"] for number in range(10, 96))


def test_answers_stay_their_text_from_the_table_to_the_scores(toys, rows, tmp_path, workspace):
    write_table(tmp_path / "labels.csv", HEADER, [(*row[:2], TEXTS[row[2]]) for row in rows if row[2] in TEXTS])
    model = register(load_job("vqa", own(toys, "vqa")), workspace)
    ranked = vqa_ray.load_model(model).predict("photos/kitchen.jpg", "what colour is the circle?")["answers"]
    assert {each["answer"] for each in ranked} == set(TEXTS.values())
    for _ in range(2):  # It replaces its own output.
        command("predict", model, "--split", "test", "--out", "answers.csv")
    assert (tmp_path / "answers.csv").read_text().startswith("question_id,media,question,prediction\n")
    scored = command("score", "answers.csv", "data.annotations=labels.csv", "--json")
    assert scored["metrics"] == pytest.approx(command("evaluate", model, "--json")["metrics"]["test"])
    assert "no earlier output" in command("predict", model, "--split", "test", "--out", "labels.csv", status=1).stderr


def test_python_runs_a_job_loads_its_model_and_reads_its_features(toys, rows, tmp_path):
    overrides = dict(given.split("=") for given in own(toys, "tags", "captions.csv"))
    overrides |= {"data.media": tmp_path / "clips", "features": {"frames": 2, "encoder": toys.root / "vit"}}
    with pytest.raises(vqa_ray.UserError, match="72 of the job's files are not encoded yet"):
        vqa_ray.read_features("tags", overrides, workspace="mine")
    result = vqa_ray.run("tags", overrides, workspace="mine")
    assert vqa_ray.Result.__annotations__.keys() <= result.keys()
    assert (result["model"], result["features"]["encoded"]) == ("tags/1", 72)
    assert vqa_ray.run("tags", overrides, workspace="mine")["finished_earlier"]

    model, features = vqa_ray.load_model("tags", "mine"), vqa_ray.read_features("tags", overrides, workspace="mine")
    assert len(model.predict(features.paths[7])["tags"]) == 5
    assert (features.media[7], features.tokens.shape, features.tokens.dtype) == ("video7", (72, 10, 32), np.float16)
    (fresh,) = model.predictor.encoders["media"]([model.bundle.streams["media"].decode(toys.clip(7))])
    np.testing.assert_allclose(features.tokens[7], fresh, atol=2e-3)
