"""VQA's and GQA's layouts through the commands, and multiple choice on Ray."""

import json
import shutil

import pytest

from tests.commands import cli
from tests.servers import in_process
from tests.toys import register
from vqa_ray import display
from vqa_ray.config import Labels
from vqa_ray.errors import UserError
from vqa_ray.evaluation.prediction_files import FORMATS, read_predictions
from vqa_ray.evaluation.results import score_results
from vqa_ray.pipeline.evaluate import evaluate_model
from vqa_ray.pipeline.predict import predict_files
from vqa_ray.pipeline.predict_split import predict_split
from vqa_ray.tracking.registry import Registry
from vqa_ray.training.predictor import Query


def test_multiple_choice_runs_from_the_published_layout_to_a_submission_and_an_upload(toys, workspace, tmp_path):
    captioner = register(toys.job("caption", "train.epochs=3"), workspace)
    own = [f"captions.generator={captioner}", "train.workers=2", "train.epochs=3", "train.with_validation=true"]
    result, _ = cli(workspace, "run", "vqa-multiple-choice", *toys.overrides("vqa-multiple-choice"), *own)
    assert result["features"] == {"encoded": 80, "reused": 0, "failed": 0}
    assert result["generated_captions_features"]["encoded"] == result["objects_features"]["encoded"] == 80
    assert (result["examples"]["train"], result["examples"]["val"], result["metrics"]) == (320, 0, {})
    assert result["examples"]["generated"] > 0
    assert (result["training"], result["promotion"]["promoted"]) == ({"epochs": 3, "best_epoch": 3}, True)
    display.scores(result)
    registry = Registry(workspace)
    shutil.rmtree(registry.download(registry.resolve(captioner)))

    cli(workspace, "predict", "vqa-multiple-choice", "--split", "test", "--out", out := tmp_path / "results.json")
    answers = {row.pop("question_id"): row.pop("answer") for row in json.loads(out.read_text())}
    assert sorted(answers) == [10 * image + place for image in range(0, 96, 6) for place in range(4)]

    version = registry.resolve("vqa-multiple-choice")
    image, choices = toys.root / "vqa" / "images" / "image0.jpg", ["circle", "square", "a new thing"]
    (listed,) = predict_files(str(version), [image], workspace, Query("what shape?", choices))["predictions"]
    with in_process(workspace) as client:
        for field in choices, json.dumps(choices):
            served = client.ask(image.read_bytes(), "what shape?", choices=field).json()
            assert served["answers"] == listed["answers"]
            assert {answer["answer"] for answer in served["answers"]} == set(choices)


def test_a_model_that_reads_no_picture_still_predicts_for_files(toys, workspace):
    blind = "use.scene=false", "use.objects=false", "counting.per_image=0", "train.epochs=1"
    model, choices = register(toys.job("vqa-multiple-choice", *blind), workspace), ["circle", "square"]
    result = predict_files(model, [toys.root / "vqa" / "images" / "image0.jpg"], workspace, Query("what?", choices))
    assert result["predictions"][0]["answer"] in choices


def test_a_gqa_submission_has_every_id_once_and_scores_as_evaluate_does(toys, workspace, tmp_path):
    model = register(toys.job("vqa", *toys.data("gqa"), "train.epochs=3"), workspace)
    result = predict_split(model, "test", workspace, out := tmp_path / "out.json")
    assert result["rows"] == {"predicted": 64, "guessed": 0}
    ids = json.loads((toys.root / "gqa" / "testdev_balanced_questions.json").read_text())
    assert sorted(row["questionId"] for row in json.loads(out.read_text())) == sorted(ids)
    scored = score_results(out, Labels(format="gqa", annotations=toys.root / "gqa"))["metrics"]
    assert scored == pytest.approx(evaluate_model(model, [], workspace)["metrics"]["test"])
    assert "consistency" in scored

    shutil.copytree(toys.root / "vqa" / "images", tmp_path / "images")
    (tmp_path / "images" / "image0.jpg").unlink()
    (tmp_path / "images" / "image6.jpg").write_bytes(b"junk")
    fewer = [f"data.media={tmp_path / 'images'}"]
    with pytest.raises(UserError, match="no features"):
        predict_split(model, "test", workspace, out, fewer)
    result = predict_split(model, "test", workspace, out, [*fewer, "data.max_lost_share=0.2"])
    assert (result["rows"], len(result["failures"])) == ({"predicted": 56, "guessed": 8}, 2)
    assert sorted(row["questionId"] for row in json.loads(out.read_text())) == sorted(ids)

    for suffix in FORMATS:  # With their confidences, and the same again loses nothing.
        few = model, sorted(tmp_path.glob("images/image1?.jpg")), workspace, Query("what?"), tmp_path / f"a{suffix}"
        assert predict_files(*few)["earlier_out"] is predict_files(*few)["earlier_out"] is None
        assert 0 < float(read_predictions(few[-1])[0]["confidence"]) <= 1


def test_a_model_drops_more_under_the_words_that_it_reads_than_under_random_ones(toys, workspace, tmp_path, capsys):
    model = register(toys.job("vqa-resnet-lstm", *toys.data("gqa")), workspace)
    (terms := tmp_path / "terms.txt").write_text("what colour\ncircle\nsquare\ntriangle")
    result = evaluate_model(model, [], workspace, ["attributes"], terms)
    found = result["masks"]["attributes"]
    assert found["changed"] == 32
    assert found["drop"] == pytest.approx(found["accuracy"] - found["masked_accuracy"])
    assert found["excess_drop"] == pytest.approx(found["drop"] - found["random_drop"])
    assert found["intervals"]["drop"][0] <= found["drop"] <= found["intervals"]["drop"][1]
    assert found["drop"] > 0
    display.scores(result)
    assert "with random words" in capsys.readouterr().out
    assert 0 < evaluate_model(model, [], workspace, ["attributes"])["masks"]["attributes"]["changed"] < 32
