"""A tags model through each command and endpoint. `test_cluster.py` fits one on Ray."""

import csv
import json
import os
import shutil
from pathlib import Path

import mlflow
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests.commands import cli
from tests.servers import in_process
from tests.toys import without_ray
from vqa_ray import display, load_model
from vqa_ray.config import Labels
from vqa_ray.datasets.shapes import COLOURS, SHAPES
from vqa_ray.errors import UserError
from vqa_ray.evaluation.prediction_files import FORMATS
from vqa_ray.evaluation.results import score_results
from vqa_ray.pipeline import solve
from vqa_ray.pipeline.evaluate import evaluate_model
from vqa_ray.pipeline.predict import predict_files
from vqa_ray.pipeline.predict_split import predict_split
from vqa_ray.pipeline.run import run_job
from vqa_ray.pipeline.search import draw, export, search
from vqa_ray.tracking.client import connect
from vqa_ray.tracking.registry import Registry
from vqa_ray.workspace import Workspace

HOSTILE = '=<img src=x onerror="document.title=1">$\\frac$.jpg'


def run(job, workspace):
    with without_ray() as cluster:
        return run_job(job, workspace, cluster=cluster)


@pytest.fixture(scope="module")
def trained(toys, tmp_path_factory):
    """On word vectors from a file, which is gone."""
    root = tmp_path_factory.mktemp("tags")
    words = [*COLOURS, *SHAPES]
    vectors = dict(zip(words, np.eye(len(words)), strict=True))
    vectors["crimson"] = vectors["red"] + 0.05
    (file := root / "vectors.txt").write_text("".join(f"{w} {' '.join(map(str, v))}\n" for w, v in vectors.items()))
    result = run(toys.job("tags", f"words.vectors={file}", "space.frequency=0"), workspace := Workspace.at(root / "ws"))
    file.unlink()
    shutil.rmtree(workspace.converted)
    return workspace, result


@pytest.fixture
def images(toys):
    return toys.root / "vqa" / "images"


@pytest.fixture
def folder(images, tmp_path):
    (folder := tmp_path / "unlabelled").mkdir()
    for number, name in enumerate([HOSTILE, os.fsdecode(b"caf\xe9.jpg"), "plain.jpg"]):
        shutil.copy(images / f"image{number}.jpg", folder / name)
    (folder / "junk.jpg").write_bytes(b"junk")
    return folder


def test_a_run_beats_its_controls_and_evaluate_agrees(trained):
    workspace, result = trained
    assert result["beats_controls"]
    name = "category_precision_at_10"
    assert all(
        result["metrics"]["val"][name] > control[name] for control in result["controls_by_split"]["val"].values()
    )
    assert f"{name}/red_circle" in result["metrics"]["val"]
    again = evaluate_model("tags", [], workspace)
    assert (again["metrics"], again["controls"]) == (result["metrics"], result["controls"])
    client = connect(workspace)
    assert {"report.html", "map.png"} < {artifact.path for artifact in client.list_artifacts(result["run_id"])}
    assert client.get_run(result["run_id"]).data.tags["training.ridge"] == str(result["training"]["ridge"])
    display.scores(result)


@pytest.mark.parametrize("view", ["none", "clusters", "labels"])
def test_each_third_view_fits_alike_in_any_shards(toys, trained, monkeypatch, view):
    def fitted(name):
        job = toys.job("tags", f"space.third_view={view}", "space.clusters=4", f"name={view}-{name}")
        return run(job, trained[0])

    whole = fitted("whole")
    monkeypatch.setattr(solve, "SHARD_ITEMS", 7)
    parts = fitted("parts")
    assert whole["training"]["third_view"] == view
    assert parts["training"]["correlations"] == pytest.approx(whole["training"]["correlations"], abs=1e-10)
    assert parts["metrics"] == whole["metrics"]
    assert (
        Path(parts["report"]).with_name("map.png").read_bytes()
        == Path(whole["report"]).with_name("map.png").read_bytes()
    )


def test_clips_fit_with_fewer_items_than_dimensions_and_no_ridge(toys, workspace, tmp_path):
    labels = json.loads((toys.root / "caption" / "videodatainfo.json").read_bytes())
    kept = {video["video_id"] for video in labels["videos"][:20]}
    sentences = [row for row in labels["sentences"] if row["video_id"] in kept - {"video1", "video2"}]
    sentences += [{"video_id": "video1", "caption": "It is there."}, {"video_id": "video2", "caption": "triangular"}]
    (file := tmp_path / "few.json").write_text(json.dumps({"videos": labels["videos"][:20], "sentences": sentences}))
    own = f"data.annotations={file}", "features.frames=2", "tags.min_count=2", "train.with_validation=true"
    result = run(toys.job("tags-vgg-cca", *toys.data("caption"), *own), workspace)
    assert {name: result["examples"][name] for name in ("train", "without_tags", "without_known_tags")} == {
        "train": 15,
        "without_tags": 1,
        "without_known_tags": 1,
    }
    assert 0 < result["metrics"]["test"]["precision_at_5"] <= 1
    assert "data:image/jpeg" in Path(result["report"]).read_text()
    with pytest.raises(UserError, match="no labels column or instances file"):
        run(toys.job("tags", *toys.data("caption"), "space.third_view=labels"), workspace)


def test_a_run_after_the_files_have_moved_replaces_the_champions_index(toys, trained, images, tmp_path):
    job = toys.job("tags", f"data.media={shutil.copytree(images, tmp_path / 'before').parent}", "name=moved")
    run(job, trained[0])
    (tmp_path / "before").rename(tmp_path / "after")
    assert "96 of these files are new or have moved" in run(job, trained[0])["promotion"]["reason"]
    assert all(Path(item["path"]).is_file() for item in search("moved", "red", trained[0])["results"])
    assert run(job, trained[0])["finished_earlier"]


def test_a_search_finds_a_word_that_training_never_saw(trained, toys):
    captions = json.loads((toys.root / "coco" / "captions_val.json").read_bytes())
    red = {
        captions["images"][row["image_id"]]["file_name"] for row in captions["annotations"] if "red" in row["caption"]
    }
    for query in "red", "Something CRIMSON!":
        found = search("tags", query, trained[0])["results"]
        assert len(found) == 10
        assert {item["media"] for item in found} <= red
    for query, message in (
        ("", "is empty"),
        (" ?! ", "is empty"),
        ("zebra", "no word of 'zebra'"),
        ("a" * 2001, "limit"),
    ):
        with pytest.raises(UserError, match=message):
            search("tags", query, trained[0])


def test_a_folder_is_searched_as_the_index_is(trained, folder):
    workspace = trained[0]
    own = {item["media"]: item["score"] for item in search("tags", "blue square", workspace, 1000)["results"]}
    result, _ = cli(workspace, "search", "tags", "blue square", "--in", folder)
    assert result["features"] == {"encoded": 0, "reused": 3, "failed": 1}
    assert [Path(failure["media"]).name for failure in result["failures"]] == ["junk.jpg"]
    assert all(Path(item["path"]).is_file() for item in result["results"])
    assert [item["score"] for item in result["results"]] == sorted(
        (own[f"image{n}.jpg"] for n in range(3)), reverse=True
    )
    assert "in quotes" in cli(workspace, "search", "tags", "blue", "square", status=1)[0]["error"]


def test_predict_the_endpoints_and_pyfunc_agree(trained, images):
    workspace, image = trained[0], images / "image5.jpg"
    (expected,) = predict_files("tags", [image], workspace)["predictions"]
    assert len(expected["tags"]) == 5
    assert expected["scores"] == sorted(expected["scores"], reverse=True)
    expected = {"tags": expected["tags"], "scores": pytest.approx(expected["scores"], abs=2e-3)}
    loaded = mlflow.pyfunc.load_model(Registry(workspace).resolve("tags").source)
    assert loaded.predict([{"media": image.read_bytes()}]) == [expected]

    with in_process(workspace, "tags") as client:
        assert client.upload("tags", image.read_bytes()).json() == expected | {"model": "tags/1"}
        assert client.upload("tags", b"junk").status_code == 422
        found = client.get("/search", params={"q": "red circle", "top": 3}).json()
        assert client.get("/search").json() == {"detail": "the query is empty; give a word or a phrase"}
        assert client.get("/search", params={"q": "red", "top": 0}).status_code == 422
    assert found == load_model("tags", workspace.root).search("red circle", 3)
    assert found["results"] == [
        {key: item[key] for key in ("media", "score")} for item in search("tags", "red circle", workspace, 3)["results"]
    ]


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_splits_tags_score_as_in_the_run(trained, toys, tmp_path, suffix):
    workspace, result = trained
    predict_split("tags", "test", workspace, out := tmp_path / f"tags{suffix}")
    assert not predict_split("tags", "test", workspace, out)["earlier_out"]
    scores = score_results(out, Labels(format="coco", annotations=toys.root / "coco"))["metrics"]
    assert scores == pytest.approx(
        {name: result["metrics"]["test"][name] for name in ("precision_at_5", "recall_at_5")}
    )


def test_the_export_holds_every_score_and_replaces_nothing_unasked(trained, images, folder, tmp_path, monkeypatch):
    workspace = trained[0]
    monkeypatch.setattr("vqa_ray.evaluation.matrix.SCORES_AT_ONCE", 100)
    result = export("tags", out := tmp_path / "scores.parquet", workspace)
    assert (result["rows"], result["columns"]) == (96, 7)
    rows = {row.pop("media_file"): row for row in pq.read_table(out).to_pylist()}
    for row in predict_files("tags", [images], workspace, overrides=["decode.top=100"])["predictions"]:
        assert rows[Path(row["media"]).name] == pytest.approx(
            dict(zip(row["tags"], row["scores"], strict=True)), abs=1e-3
        )
    with pytest.raises(UserError, match="--force"):
        export("tags", out, workspace)

    monkeypatch.chdir(folder)
    export("tags", out := tmp_path / "scores.csv", workspace, [Path()])
    assert [row[0] for row in csv.reader(out.read_text().splitlines())] == [
        "media_file",
        f"'{HOSTILE}",
        "caf\\xe9.jpg",
        "plain.jpg",
    ]


def test_the_map_is_seeded_sampled_and_coloured_by_the_chosen_tags(trained, images, tmp_path):
    def drawn(*overrides, within=()):
        result = draw("tags", out := tmp_path / "map.png", trained[0], within, overrides, force=True)
        return result, np.asarray(Image.open(out))

    result, first = drawn("map.items=40", "map.tags=red,zebra,_$\\frac$")
    assert (result["items"], result["tags"]["zebra"], result["tags"]["red"] > 0) == (40, 0, True)
    assert (drawn("map.items=40", "map.tags=red,zebra,_$\\frac$")[1] == first).all()
    assert (drawn("map.items=40", "map.tags=red,zebra,_$\\frac$", "map.seed=1")[1] != first).any()
    for count in 1, 2:
        assert drawn(within=[images / f"image{n}.jpg" for n in range(count)])[0]["items"] == count


def test_a_browser_shows_a_thumbnail_on_hover_and_names_as_text(trained, folder, tmp_path, page):
    draw("tags", out := tmp_path / "map.html", trained[0], [folder], ["map.tags=<b>red</b>"])
    page.goto(out.as_uri())
    dot = page.locator(".dot", has_text=HOSTILE)
    assert not dot.locator("img").is_visible()
    dot.hover()
    assert dot.locator("img").is_visible()
    assert dot.locator("img").evaluate("image => image.naturalWidth") == 144
    assert (page.title(), page.locator("img").count(), page.locator("b").count()) == ("tags/1", 3, 0)

    page.goto(Path(trained[1]["report"]).as_uri())
    assert page.locator(".dot").count() == 96
    assert f"{trained[1]['metrics']['test']['precision_at_5']:.3f}" in page.locator("body").inner_text()
