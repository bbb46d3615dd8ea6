"""Which trials run, which are stopped, and what their scores are said to show. No model is trained here."""

import csv
import math
from dataclasses import replace
from io import StringIO

import numpy as np
import pytest
from scipy import stats

from vqa_ray.evaluation.intervals import interval
from vqa_ray.sweeps.board import Board
from vqa_ray.sweeps.ranking import over_seeds, ranking, summary
from vqa_ray.sweeps.records import Outcome, Records
from vqa_ray.sweeps.report import sweep_report
from vqa_ray.sweeps.space import load_sweep
from vqa_ray.sweeps.stopping import Curve, Referee

HOSTILE = "=1+1 <img src=x onerror=alert(1)> | $\\frac{a_b}$ 5% & *猫*"
STATES = {1: "stopped", 2: "finished"}


def learning(quality, epochs, epoch_steps, warmup):
    """A trial that rises towards its `quality` with each step after its warm-up, and with nothing else."""
    steps = np.arange(1, epochs + 1) * epoch_steps
    return Curve(
        (quality * (1 - np.exp(-np.maximum(steps - warmup, 0) / 200))).tolist(), epochs, epoch_steps, warmup, 5
    )


def stopped_at(curve, rivals):
    referee = Referee(dict(enumerate(rivals)))
    so_far = (curve._replace(scores=curve.scores[:epoch]) for epoch in range(1, len(curve.scores) + 1))
    return next((len(part.scores) for part in so_far if referee.stops("judged", part)), None)


@pytest.mark.parametrize("seed", range(30))
def test_the_best_learner_is_never_stopped_whatever_its_warm_up_and_steps(seed):
    rng = np.random.default_rng(seed)

    def pace():
        return int(rng.integers(5, 40)), int(rng.choice([7, 35, 140])), int(rng.choice([0, 50, 400, 1500]))

    assert stopped_at(learning(1, *pace()), [learning(rng.uniform(0.7, 0.99), *pace()) for _ in range(12)]) is None


def test_a_long_schedule_is_compared_at_the_same_share_of_it():
    def annealed(quality, epochs):
        return Curve([quality * epoch / epochs for epoch in range(1, epochs + 1)], epochs, 10, 0, 5)

    assert stopped_at(annealed(1, 40), [annealed(0.9, 10)] * 5) is None
    assert stopped_at(annealed(0.5, 40), [annealed(0.9, 10)] * 5) == 4


def test_a_poor_learner_is_stopped_two_epochs_after_its_warm_up_if_enough_are_ahead():
    rivals = [learning(1, 20, 50, 50)] * 3
    assert stopped_at(learning(0.5, 20, 50, 300), rivals) == 8
    assert stopped_at(learning(0.5, 20, 50, 300), rivals[:2]) is None
    assert stopped_at(learning(0.5, 20, 50, 300), rivals + [learning(0.1, 20, 50, 50)] * 6) is None
    assert stopped_at(rivals[0], rivals) is None


def outcome(score, state="finished", noise=0.0):
    draws = score + noise * np.random.default_rng(round(abs(score) * 1e6)).normal(size=1000)
    curve = Curve([score / 2, score], 2, 1, 0, 5)
    return Outcome(state, None, 1, "cider", {"cider": score}, draws.tolist(), [{}, {}], curve)


@pytest.fixture
def play(tmp_path):
    def play(text, ends, most=None):
        """Gives the sweep, its board, and the trials that this command ran."""
        (path := tmp_path / "space.yaml").write_text(text)
        sweep = load_sweep("caption", str(path), needs_data=False)
        board, ran = Board(sweep.stages[0], Records(tmp_path / "records", "data")), []
        while trial := board.next_trial():
            if len(ran) == most:
                break
            board.records.keep(trial, ends(trial.job))
            ran.append(trial)
        return sweep, board, ran

    return play


def test_only_a_setting_whose_first_seed_finishes_gets_the_others(play):
    def ends(job):
        return outcome(job.model.layers + job.seed / 10, "stopped" if job.model.layers == 3 else "finished")

    _, board, ran = play("model.layers: [1, 2, 3]\nsweep.seeds: 3\nseed: 5", ends)
    expected = [(layers, seed) for layers in (1, 2) for seed in (5, 6, 7)] + [(3, 5)]
    assert sorted((trial.job.model.layers, trial.job.seed) for trial in ran) == expected
    result = summary([board])
    assert (result["trials"], result["best"], result["best_score"]) == (7, {"model.layers": 2}, pytest.approx(2.6))
    assert [row["name"] for row in result["ranking"]] == ["layers=2", "layers=1", "layers=3"]
    assert (board.is_over, board.progress) == (True, 9)


def test_a_later_command_owes_what_failed_and_not_what_diverged(play):
    ends = {1: outcome(0.1), 2: Outcome("diverged", "too fast"), 3: Outcome("failed", "a full disk")}
    _, board, _ = play("model.layers: [3, 2, 1]", lambda job: ends[job.model.layers])
    assert [(row["rank"], row["cause"]) for row in ranking(board)] == [(1, None), (2, "a full disk"), (3, "too fast")]
    _, board, ran = play("model.layers: [3, 2, 1]", lambda job: outcome(0.2))
    assert ([trial.setting.name for trial in ran], summary([board])["best"]) == (["layers=3"], {"model.layers": 3})


SEARCH = """
sweep.settings: 40
train.learning_rate: {low: 0.00001, high: 0.1, log: true}
model.heads: {low: 1, high: 8}
model.dropout: {low: 0, high: 0.35, step: 0.1}
model.norm: [post, pre]
"""


def bowl(job):
    return outcome(-abs(math.log10(job.train.learning_rate) + 4) - (job.model.norm == "pre"))


def test_a_search_starts_from_the_job_stays_valid_and_closes_in(play):
    _, _, ran = play(SEARCH, bowl)
    assert ran[0].setting.name == "learning_rate=0.002 heads=4 dropout=0.1 norm=pre"
    assert len({trial.id for trial in ran}) == 40
    assert {trial.job.model.dropout for trial in ran} <= {0, 0.1, 0.2, 0.3}
    assert {trial.job.model.heads for trial in ran} <= {1, 2, 3, 4, 6, 8}
    assert np.median([bowl(trial.job).score for trial in ran[20:]]) > -0.75  # At random it is -1.6.


def test_an_interrupted_search_goes_on_as_an_unbroken_one(play, tmp_path):
    pieces = [trial for most in (3, 11, None) for trial in play(SEARCH, bowl, most)[2]]
    (tmp_path / "records").rename(tmp_path / "earlier")
    assert [trial.id for trial in pieces] == [trial.id for trial in play(SEARCH, bowl)[2]]


def test_a_search_among_lists_tries_no_setting_twice(play):
    ran = play("model.layers: [1, 2, 3, 4]\nmodel.heads: [2, 4, 8]\nsweep.settings: 11", lambda job: outcome(0))[2]
    assert len({trial.setting.name for trial in ran}) == 11


def test_a_search_passes_over_refused_combinations_and_fits_few_vocabularies(play):
    text = "model.width: [256, 192]\nmodel.heads: [3, 4]\nmodel.dropout: {low: 0, high: 0.3}\nsweep.settings: 12\n"
    text += f"vocabulary.size: {[*range(100, 130)]}\ntrain.captions_per_video: {[*range(1, 20)]}"
    ready = {job.preparation for job in play(text, bowl, 0)[1].upcoming()}
    ran = play(text, bowl)[2]
    assert (len(ran), len(ready), {trial.job.preparation for trial in ran} <= ready) == (12, 12, True)
    assert {(trial.job.model.width, trial.job.model.heads) for trial in ran} == {(256, 4), (192, 3), (192, 4)}


def test_a_later_stage_reuses_a_finished_trial_and_not_a_stopped_one(play):
    _, board, _ = play("model.layers: [1, 2]", lambda job: outcome(1 / job.model.layers, STATES[job.model.layers]))
    assert summary([board])["best"] == {"model.layers": 1}
    later = Board(replace(board.stage, name="later"), board.records)
    assert [trial.setting.name for trial in iter(later.next_trial, None)] == ["layers=1"]


@pytest.mark.parametrize(("gap", "within"), [(0.01, True), (0.2, False)])
def test_the_result_says_when_the_winner_is_within_noise(play, gap, within):
    board = play("model.layers: [1, 2]", lambda job: outcome(gap * job.model.layers, noise=0.03))[1]
    result = summary([board])
    assert (result["within_noise"], result["runner_up"]["difference"]) == (within, pytest.approx(-gap))


def test_with_no_noise_from_the_files_the_interval_is_students():
    gaps = [0.01, 0.04, 0.02]
    expected = stats.ttest_1samp(gaps, 0).confidence_interval()
    assert interval(over_seeds([np.full(1000, gap) for gap in gaps])) == pytest.approx(expected, abs=0.001)


@pytest.mark.parametrize(("seeds", "of_seeds", "of_files"), [(1, 0, 1), (3, 0.3, 0), (3, 0, 1), (5, 0.2, 1)])
def test_equal_settings_are_seldom_told_apart(seeds, of_seeds, of_files):
    rng, files = np.random.default_rng(0), 80
    weights, apart = rng.multinomial(files, np.ones(files) / files, 1000) / files, 0
    for _ in range(400):
        gaps = of_seeds * rng.normal(size=(seeds, 1)) + of_files * rng.normal(size=files)
        low, high = interval(over_seeds((gaps + rng.normal(size=(seeds, files))) @ weights.T))
        apart += not low <= 0 <= high
    assert apart / 400 < 0.08


@pytest.fixture
def ablation(play):
    scores = {1: [0.30, 0.40, 0.50], 2: [0.29, 0.38, 0.47]}
    text = f"variants:\n  plain: {{model.layers: 1}}\n  '{HOSTILE}': {{model.layers: 2}}\n  wild: {{model.layers: 3}}"

    def ends(job):
        known = scores.get(job.model.layers)
        return outcome(known[job.seed]) if known else Outcome("diverged", HOSTILE)

    sweep, board, ran = play(text, ends)
    assert len(ran) == 9
    return sweep_report(sweep, [board], summary([board]) | {"winner": None, "examples": {}})


def test_an_ablation_gives_means_spreads_and_paired_differences(ablation):
    first, second, third = csv.DictReader(StringIO(ablation["ablation.csv"].decode()))
    figures = [float(second[column]) for column in ("val_cider", "spread", "difference", "difference_high")]
    assert figures == pytest.approx([0.38, 0.09, -0.02, -0.02 + 4.303 * 0.01 / 3**0.5], abs=5e-4)
    assert (first["difference"], second["name"], third["cause"]) == ("", f"'{HOSTILE}", f"'{HOSTILE}")
    assert ablation["ablation.md"].decode().splitlines()[3] == (
        r"| \=1\+1 \<img src\=x onerror\=alert\(1\)\> \| \$\\frac\{a\_b\}\$ 5\% \& \*猫\* "
        "| 3 | 0.380 | 0.090 | -0.020 | -0.045 to +0.005 |"
    )
    assert ablation["ablation.tex"].decode().splitlines()[5] == (
        r"{=1+1 \textless{}img src=x onerror=alert(1)\textgreater{} \textbar{} \$\textbackslash{}frac\{a\_b\}\$ "
        r"5\% \& *猫*} & 3 & 0.380 & 0.090 & $-$0.020 & $-$0.045 to +0.005 \\"
    )


def test_a_browser_shows_a_sweeps_names_as_text(ablation, tmp_path, page):
    (path := tmp_path / "report.html").write_bytes(ablation["report.html"])
    page.goto(path.as_uri())
    assert page.locator("tr", has_text=HOSTILE).count() == 2
    assert page.locator("img").evaluate_all("images => images.map(image => image.naturalWidth > 0)") == [True]
    with page.expect_download() as download:
        page.get_by_role("link", name="ablation.csv").click()
    assert download.value.path().read_bytes() == ablation["ablation.csv"]
