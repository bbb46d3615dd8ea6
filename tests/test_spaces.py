"""Reading spaces, without Ray or data."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from vqa_ray.errors import UserError
from vqa_ray.recipes import SPACES
from vqa_ray.sweeps.space import load_sweep
from vqa_ray.sweeps.stage import Options

SHIPPED = {
    **{"heads": 5, "layers": 5, "warmup": 3, "captions-per-video": 9, "vocabulary": 6, "sampling-period": 5},
    **{"training": 162, "study": 192, "caption": 30},
}
OTHERS = [
    ("vqa-resnet-lstm", "vqa-fusion", 9),
    ("vqa-vgg-lstm", "vqa-fusion", 9),
    ("vqa-multiple-choice", "vqa-streams", 15),
    ("vqa", "vqa", 30),
    ("tags", "tags", 12),
]


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides, job="caption"):
        (path := tmp_path / "mine.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_sweep(job, str(path), overrides, needs_data=False)

    return load


@pytest.mark.parametrize(
    ("job", "space", "trials"),
    [(job, *space) for job in ("caption", "caption-videomae") for space in SHIPPED.items()] + OTHERS,
)
def test_the_shipped_spaces_have_their_counts(job, space, trials):
    assert load_sweep(job, space, needs_data=False).trials == trials


def test_the_manual_lists_every_space_and_option():
    manual = (Path(__file__).parents[1] / "docs" / "sweeps.md").read_text()
    names = list(SPACES.shipped)
    assert set(names) == {*SHIPPED, *(space for _, space, _ in OTHERS)}
    assert [
        name for name in [*names, *(f"sweep.{key}" for key in Options.model_fields)] if f"`{name}`" not in manual
    ] == []


def test_a_dry_run_loads_no_heavy_library_and_writes_nothing(tmp_path):
    script = (
        "import atexit, sys, vqa_ray.cli as c; atexit.register(lambda: print(*sys.modules, file=sys.stderr)); c.main()"
    )
    arguments = [sys.executable, "-c", script, "tune", "caption", "training", "--dry-run", "--json"]
    done = subprocess.run(arguments, capture_output=True, text=True, cwd=tmp_path, check=True)
    assert json.loads(done.stdout)["trials"] == 162
    assert {"torch", "ray", "mlflow", "numpy"}.isdisjoint(done.stderr.split())
    assert not any(tmp_path.iterdir())


def test_the_warm_up_grid_gives_three_warm_ups_whatever_the_jobs_limit():
    jobs = load_sweep("caption", "warmup", needs_data=False).jobs
    assert [(job.train.warmup_steps, job.train.warmup_epochs) for job in jobs] == [
        (n, None) for n in (2000, 4000, 6000)
    ]


def test_the_study_starts_where_the_original_did_and_keeps_each_winner():
    stages = load_sweep("caption-videomae", "study", ["model.width=48"], needs_data=False).stages
    start = {"model.heads": 2, "model.layers": 2, "features.period": 16, "train.captions_per_video": 2}
    assert stages[0].job(stages[0].planned()[0]).values.items() >= (start | {"vocabulary.size": 8000}).items()
    last = stages[-1].after(winners := {"model.heads": 8, "train.shuffle": False, "vocabulary.size": "all"})
    assert last.job(last.planned()[0]).values.items() >= (winners | {"features.period": 2, "model.width": 48}).items()


def test_a_space_means_the_same_however_it_is_saved(load):
    plain = load("model.heads: [2, 4]\ntrain.learning_rate: [0.001, 0.0001]\ntrain.shuffle: false\n")
    nested = "model:\r\n  heads: ['2', 4, 4.0]\r\ntrain:\r\n  learning_rate: [1e-3, 1e-4]\r\n  shuffle: off\r\n"
    for encoding in "utf-8-sig", "utf-16":
        assert load(nested.encode(encoding)).identity == plain.identity
    assert plain.stages[0].planned()[0].name == "heads=2 learning_rate=0.001"


def test_an_override_pins_a_varied_key_or_lists_its_values(load):
    text = "model.heads: [2, 4]\nmodel.dropout: {low: 0, high: 0.3}\nmodel.layers: 3\nsweep.seeds: 5"
    sweep = load(text, "model.heads=8", "model.dropout=0,0.25", "model.layers=1", "sweep.seeds=2")
    assert [(job.model.heads, job.model.dropout, job.model.layers) for job in sweep.jobs] == [(8, 0, 1), (8, 0.25, 1)]
    assert sweep.trials == 4


def test_a_range_is_of_its_keys_type_and_a_small_one_is_a_grid(load):
    (stage,) = load("model.layers: {low: 1, high: 3}\nmodel.dropout: {low: 0, high: 0.3, step: 0.1}").stages
    assert (stage.searched, stage.settings) == (False, 12)
    assert stage.planned()[-1].name == "layers=3 dropout=0.3"
    (stage,) = load("train.weight_decay: {low: 0, high: 2}").stages
    assert (stage.searched, stage.settings) == (True, 30)


def test_a_list_within_a_list_is_one_value(load):
    jobs = load("space.ridge: [1, [0.1, 0.3]]", job="tags").jobs
    assert [job.space.ridge for job in jobs] == [(1,), (0.1, 0.3)]


def test_a_stage_can_be_a_file_beside_its_space(load, tmp_path):
    (tmp_path / "widths.yaml").write_text("model.width: [24, 48]")
    assert load("stages: [widths.yaml, heads]\nsweep.seeds: 2", "model.width=96,120,144").trials == 2 * (3 + 5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model.head: [2, 4]", "unknown key model.head; did you mean model.heads?"),
        ("model.heads: [2, 5]", "mine, with heads=5: model: heads (5) must divide width"),
        ("model.heads: [2, 8]\nmodel.width: [16, 12]", "with heads=8 width=12"),
        ("model.dropout: {low: 0, high: 1}", "model.dropout=1.0: Input should be less than 1"),
        ("model.dropout: {low: 0.3, high: 0.1}", "model.dropout: low must be below high"),
        ("model.dropout: {low: 0, high: 0.3, log: true}", "a log range starts above 0"),
        ("model.dropout: {low: 0}", "a range such as {low: 0.1, high: 0.3}"),
        ("model.dropout: {min: 0, max: 0.3}\nmodel.heads: [2]", "a range such as {low: 0.1, high: 0.3}"),
        ("model.layers: {low: 1, high: 9, step: 0.5}", "whole number"),
        ("vocabulary.size: {low: 10, high: 90}", "list its values"),
        ("model.heads: [5, 4]\nmodel.dropout: {low: 0, high: 0.3}", "heads (5) must divide width"),
        ("model: [{width: 64}, {width: 96}]", "list the values of single keys"),
        ("model.heads: []", "give a list of values"),
        ("seed: [0, 1]", "give sweep.seeds"),
        ("data.split_seed: [0, 1]", "cannot differ between trials"),
        ("variants: {a: {}, b: {data.val_share: 0.2}}", "data.val_share cannot differ between trials"),
        ("variants: {a: {}, b: {model.heads: 4}}", "the variants a and b are the same job"),
        ("variants: [a, b]", "variants holds names"),
        ("variants: {a: {}}\nmodel.heads: [2]", "either"),
        ("model.heads: 2", "either"),
        ("model.heads: [2]\nmodel: {heads: [4]}", "model.heads is given twice"),
        ("model.heads: [2]\nmodel.heads: [4]", "model.heads is given twice"),
        ("model.heads: [2]\ntrain.with_validation: true", "nothing to rank on"),
        ("model.heads: [2]\nsweep.seed: 2", "did you mean sweep.seeds?"),
        ("stages: [haeds]", "did you mean heads?"),
        ("stages: [mine.yaml]", "a stage has keys with lists or ranges"),
        ("stages: [heads, heads]", "two stages have the same name"),
        ("stages: [training]\nsweep.seeds: 100", "past the limit of 10000 trials"),
        ("- 2\n- 4", "is not a space"),
        ("model.heads: [2", "is not valid YAML"),
    ],
)
def test_a_wrong_space_is_named(load, text, message):
    with pytest.raises(UserError) as error:
        load(text)
    assert message in str(error.value)


def test_an_override_cannot_undo_an_ablation():
    with pytest.raises(UserError, match=r"model\.fusion is set by the variants"):
        load_sweep("vqa-resnet-lstm", "vqa-fusion", ["model.fusion=concat"], needs_data=False)


def test_a_key_that_a_stage_fixes_stays_so_in_the_next(load, tmp_path):
    (tmp_path / "deep.yaml").write_text("model.layers: 12\nmodel.dropout: [0, 0.1]")
    assert [job.model.layers for job in load("stages: [layers, deep.yaml, heads]").jobs] == [2, 3, 4, 6, 10, *[12] * 7]


def test_variants_keep_their_names(load):
    text = "variants: {on: {}, yes: {model.layers: 1}, 0.10: {model.layers: 3}}"
    assert list(load(text).stages[0].variants) == ["on", "yes", "0.10"]
