"""The three VQA architectures, trained in this process."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from PIL import Image

from benchmarks.lstm import PaddedCnnLstm
from tests.captioners import DEVICES
from tests.toys import prepare
from vqa_ray.datasets.examples import Example, table_of, with_column
from vqa_ray.errors import UserError
from vqa_ray.evaluation.scores import score_split
from vqa_ray.features.stream import pin_streams
from vqa_ray.features.table import FeatureTable, take
from vqa_ray.media.files import read_media
from vqa_ray.tasks.task import predict, predict_texts
from vqa_ray.tasks.vqa.attention.task import AttentionTask
from vqa_ray.tasks.vqa.choice.counting import plural
from vqa_ray.tasks.vqa.mirror import mirrored
from vqa_ray.training.bundle import Bundle
from vqa_ray.training.loop import Split, fit
from vqa_ray.training.predictor import Predictor, Query
from vqa_ray.workspace import Workspace

JOBS = ["vqa", "grounded", "vqa-resnet-lstm", "vqa-vgg-lstm", "vqa-multiple-choice"]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return Workspace.at(tmp_path_factory.mktemp("workspace"))


def trained(toys, workspace, name, *overrides, device="cpu", report=lambda state: None):
    grounded = [f"features.encoder={toys.root / 'siglip'}"] * (name == "grounded")
    job = toys.job("vqa" if grounded else name, *grounded, *overrides)
    dataset, task, train, val = prepare(job, workspace)
    state = fit(job, task, train, val, torch.device(device), report)
    return Bundle(job, task, state.average, state.shapes, pin_streams(job, workspace), dataset.media), train, val


def confidences(predictions):
    return np.array([[answer["confidence"] for answer in prediction["answers"]] for prediction in predictions])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", JOBS)
def test_an_answer_is_the_same_in_a_batch_alone_and_from_the_saved_bundle(toys, workspace, tmp_path, name, device):
    bundle, _, (examples, features) = trained(
        toys,
        workspace,
        name,
        "train.epochs=2",
        "precision=auto",
        device=device,
        report=lambda state: state.save(tmp_path / "checkpoint"),
    )
    task, model, rows = bundle.task, bundle.model, np.arange(len(examples))
    loss = task.samples(examples, features).loss
    torch.testing.assert_close(loss(model, rows), sum(loss(model, row) for row in rows[:, None]), rtol=1e-3, atol=0)

    together = predict(task, model, examples, features)
    assert [prediction["answer"] for prediction in together] == predict_texts(task.quick(), model, examples, features)
    bundle.save(tmp_path)
    predictor = Predictor(Bundle.load(tmp_path, device == "cuda"))
    alone = [
        predictor(read_media(Path(row["path"])), Query(row["question"], row["choices"], row["captions"]))
        for row in examples.slice(0, 8).to_pylist()
    ]
    np.testing.assert_allclose(confidences(alone), confidences(together[:8]), atol=0.02)
    assert (np.diff(confidences(together)) <= 0).all()
    assert (confidences(together).sum(1) < 1.001).all()


@pytest.mark.parametrize("name", ["vqa", "vqa-resnet-lstm", "vqa-vgg-lstm"])
def test_each_open_ended_model_learns_what_kind_of_answer_is_asked_for(toys, workspace, name):
    bundle, _, val = trained(toys, workspace, name, "train.epochs=10")
    answers = predict_texts(bundle.task, bundle.model, *val)
    shapes = [answer in ("circle", "square", "triangle") for answer in answers]
    assert shapes == ["shape" in question for question in val.examples["question"].to_pylist()]


def test_calibration_brings_confidence_to_the_accuracy(toys, workspace):
    bundle, _, val = trained(toys, workspace, "vqa", "train.epochs=25", "train.patience=25", "model.label_smoothing=0")

    def gap(task):
        predictions = predict(task, bundle.model, *val)
        accuracy = task.scorer(val.examples).accuracy([prediction["answer"] for prediction in predictions])
        return abs(confidences(predictions)[:, 0].mean() - accuracy.mean())

    assert gap(bundle.task.calibrated(bundle.model, *val)) < gap(bundle.task) / 2


def test_an_open_ended_model_can_be_held_to_choices_and_says_where_it_looked(toys, workspace):
    predictor = Predictor(trained(toys, workspace, "vqa", "train.epochs=2")[0])
    image, question = read_media(toys.root / "vqa" / "images" / "image0.jpg"), "what shape is on the left?"
    prediction = predictor(image, Query(question, ["RED", "blue", "never taught"]))
    assert {answer["answer"] for answer in prediction["answers"]} == {"RED", "blue"}
    assert np.shape(prediction["attention"]) == (2, 2)
    assert np.sum(prediction["attention"]) == pytest.approx(1, abs=1e-3)
    for query, message in (
        (Query(question, ["x", "y"]), "never taught any of the choices x, y"),
        (Query(question, ["red,blue"]), "only one choice"),
        (Query(question, captions=["a cup"]), "reads no captions"),
    ):
        with pytest.raises(UserError, match=message):
            predictor(image, query)


def test_a_grounded_model_finds_the_named_cell_and_answers_that_it_seldom_saw(toys, workspace):
    rng = np.random.default_rng(0)
    meanings, words = rng.normal(size=(150, 64)), rng.normal(size=(4, 1, 8)).astype(np.float16)
    things, asked = rng.integers(150, size=(500, 4)), rng.integers(4, size=500)
    cells = np.concatenate([meanings[things].mean(1, keepdims=True), meanings[things]], 1).astype(np.float16)
    examples = table_of([Example(str(n), None, [str(things[n, cell])], "what") for n, cell in enumerate(asked)])
    examples = examples.append_column("media_key", examples["media"])
    features = {"media": FeatureTable.of(list(cells)), "question": FeatureTable.of(list(words[asked]))}
    train, val = (Split(examples.take(rows), take(features, rows)) for rows in np.split(np.arange(500), [400]))
    job = toys.job("vqa", "train.epochs=15", "model.members=1", "model.feature_dropout=0.8", "model.dropout=0.2")
    plain = AttentionTask.fit(job, train.examples, workspace)
    phrases = {str(thing): meaning[None].astype(np.float16) for thing, meaning in enumerate(meanings)}
    grounded = plain.grounded(train.examples, phrases, lambda: torch.from_numpy(cells))
    before, after = (fit(job, task, train, val, torch.device("cpu"), lambda state: None) for task in (plain, grounded))
    assert after.history[-1]["val_accuracy"] > 0.7 > 0.3 > before.history[-1]["val_accuracy"]
    looked = np.array([prediction["attention"] for prediction in predict(grounded, after.average, *val)])
    assert (looked.reshape(100, 4).argmax(1) == asked[400:]).mean() > 0.9


def test_the_prior_reads_the_question_and_keeps_to_the_choices(toys, workspace):
    _, task, _, _ = prepare(toys.job("vqa"), workspace)
    questions = [("What shape is it?", None), ("what shape is it", ["x", "red", "square"]), ("what", ["x", "y"])]
    guesses = task.guess(table_of([Example("a", None, [], text, choices=choices) for text, choices in questions]))
    assert guesses[0] in ("circle", "square", "triangle")
    assert guesses[1:] == ["square", "x"]


@pytest.mark.parametrize("fusion", ["concat", "concat-batchnorm", "product"])
@pytest.mark.parametrize("name", ["vqa-resnet-lstm", "vqa-vgg-lstm"])
def test_the_lstm_equals_torchs_on_each_question_by_itself(toys, workspace, name, fusion):
    bundle, _, (examples, features) = trained(toys, workspace, name, f"model.fusion={fusion}", "train.epochs=1")
    rng, model = np.random.default_rng(0), bundle.model.requires_grad_()
    questions = [" ".join(rng.choice(["what", "left", "shape", "new", "?"], rng.integers(1, 30))) for _ in range(20)]
    examples = with_column(examples.slice(0, 20), "question", questions)
    ours = bundle.task.reader(examples, features)(model, np.arange(20)).logits
    images, words = features["media"].means(), (bundle.task.lexicon.encode([question])[0] for question in questions)
    padded = PaddedCnnLstm(model).eval()
    theirs = torch.cat([padded(images[[row]], torch.from_numpy(ids)[None]) for row, ids in enumerate(words)])
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    gradients = (torch.autograd.grad(logits.sin().sum(), [*model.parameters()]) for logits in (ours, theirs))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_given_word_vectors_stay_frozen_and_travel_in_the_bundle(toys, workspace, tmp_path):
    (glove := tmp_path / "glove.txt").write_text("what 1 2 3\nunasked 4 5 6\n")
    bundle, _, _ = trained(toys, workspace, "vqa-resnet-lstm", f"words.vectors={glove}", "train.epochs=1")
    bundle.save(tmp_path / "bundle")
    glove.unlink()
    loaded = Bundle.load(tmp_path / "bundle")
    ids, _ = loaded.task.lexicon.encode(["What unasked shape XXXunknownXXX?"])
    vectors = loaded.model.embedding(torch.from_numpy(ids))
    assert vectors[:2].tolist() == [[1, 2, 3], [4, 5, 6]]
    assert ids[2] > ids[3] == 0


def test_only_training_questions_that_hold_in_a_mirror_get_the_flipped_image(toys, workspace, tmp_path):
    bundle, (examples, features), val = trained(toys, workspace, "vqa-resnet-lstm", "train.epochs=1")
    rows = examples.to_pylist()
    copies = [number for number, row in enumerate(rows) if row["media_key"].endswith("mirrored")]
    assert len(copies) == len(rows) / 3
    assert all("colour" in rows[number]["question"] and rows[number]["split"] == "train" for number in copies)
    assert not any(key.endswith("mirrored") for key in val.examples["media_key"].to_pylist())
    stream = bundle.streams["media"]
    image = Image.frombytes("RGB", (32, 32), stream.decode(read_media(Path(rows[copies[0]]["path"]))))
    image.transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(tmp_path / "flipped.png")
    (flipped,) = stream.encoder(False, "float32")([stream.decode((tmp_path / "flipped.png").read_bytes())])
    np.testing.assert_allclose(features["media"].take(np.array(copies[:1])).packed(), flipped, atol=0.02)


def test_a_mirror_is_left_out_for_sides_and_writing():
    pairs = {"Is it on the LEFT?": "no", "Where is it?": "right_side", "What does it say?": "stop", "Leftmost?": "cup"}
    pairs |= {"Is it bright?": "leftovers"}
    examples = table_of([Example("a", "train", ["x", answer], question) for question, answer in pairs.items()])
    assert mirrored(examples.append_column("media_key", pa.array("abcde")))["question"].to_pylist() == ["Is it bright?"]


def test_multiple_choice_reads_the_captions_and_picks_among_any_choices(toys, workspace):
    only_text = ["use.scene=false", "use.objects=false", "counting.per_image=0", "train.epochs=20", "train.patience=20"]
    bundle, _, val = trained(toys, workspace, "vqa-multiple-choice", *only_text)
    assert bundle.streams.keys() == {"choices", "question", "captions"}
    assert score_split(bundle, *val).beats_controls
    choices = val.examples["choices"].to_pylist()
    assert len(set(map(len, choices))) > 5
    assert all(map(list.__contains__, choices, predict_texts(bundle.task, bundle.model, *val), strict=True))

    predictor = Predictor(bundle)
    assert {answer["answer"] for answer in predictor(b"", Query("what?", ["x", "y", "x"]))["answers"]} == {"x", "y"}
    assert predictor(b"", Query("what shape is it?"))["answer"] in bundle.task.answers.texts


@pytest.mark.parametrize("stream", ["scene", "objects", "question", "captions"])
def test_each_stream_counts_and_can_be_switched_off(toys, workspace, stream):
    name = "media" if stream == "scene" else stream
    bundle, _, (examples, features) = trained(toys, workspace, "vqa-multiple-choice", "train.epochs=1")
    swapped = features | {name: take(features, np.roll(np.arange(len(examples)), 5))[name]}
    assert predict(bundle.task, bundle.model, examples, swapped) != predict(
        bundle.task, bundle.model, examples, features
    )
    off = toys.job("vqa-multiple-choice", f"use.{stream}=false", "counting.per_image=0")
    assert bundle.streams.keys() - off.streams.keys() == {name}
    assert len(replace(bundle.task, job=off).streams) == 3


def test_counting_questions_are_marked_and_only_of_training_images(toys, workspace):
    dataset, _, (examples, features), _ = prepare(toys.job("vqa-multiple-choice", "counting.per_image=2"), workspace)
    generated = [
        (row, example) for row, example in enumerate(examples.to_pylist()) if example["kinds"] == ["generated"]
    ]
    assert len(generated) == len(examples) - len(dataset.split("train")) > 0
    assert {example["media"] for _, example in generated} <= set(dataset.split("train")["media"].to_pylist())
    for row, example in generated:
        label = ["people", "buses", "ponies"].index(example["question"].split()[2]) - 3
        assert example["references"] == [str(int(features["objects"].means()[row, label]))]
        assert example["references"][0] in example["choices"]
    assert [*map(plural, ["wine glass", "couch", "toy", "teddy bear"])] == [
        "wine glasses",
        "couches",
        "toys",
        "teddy bears",
    ]


def test_multiple_choice_on_open_ended_data_derives_its_choices(toys, workspace):
    dataset, task, _, val = prepare(toys.job("vqa-multiple-choice", *toys.data("vqa")), workspace)
    assert dataset.derived_choices == len(dataset.examples)
    assert len(task.samples(*val).media) == len(val.examples)
    assert task.streams == ["media", "objects", "question"]  # It has no captions either.
