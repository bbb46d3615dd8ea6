from collections import Counter

import numpy as np
import pytest
import torch
import torch.distributed as dist

from tests.toys import prepare
from vqa_ray.config import Train
from vqa_ray.errors import UserError
from vqa_ray.recipes import load_job
from vqa_ray.tasks.scoring import score
from vqa_ray.tasks.task import predict
from vqa_ray.training import ranks
from vqa_ray.training.batches import batch_size_for, plan_epoch
from vqa_ray.training.checkpoints import TRAINED, Checkpoints
from vqa_ray.training.loop import fit
from vqa_ray.training.schedule import Schedule
from vqa_ray.training.state import Checkpoint, State
from vqa_ray.training.steps import backward

CPU = torch.device("cpu")
# Of 13 samples the two ranks get unequal shares, and of one sample a rank gets none.
BATCHES = [np.arange(0, 26, 2), np.array([3])]


def test_only_a_small_data_set_gets_smaller_batches():
    assert [batch_size_for(samples, Train(min_batches=8)) for samples in (3, 90, 1023, 50_000)] == [4, 11, 127, 128]
    assert [len(plan_epoch(np.arange(n), batch_size_for(n, Train()), 4, None)) for n in (3, 90, 129)] == [1, 1, 2]


@pytest.mark.parametrize("seed", range(10))
def test_an_epoch_visits_every_sample_once_in_groups(seed):
    rng = np.random.default_rng(seed)
    media, size = rng.integers(30, size=rng.integers(1, 400)), int(rng.integers(1, 50))
    batches = plan_epoch(media, size, 4, rng)
    order = np.concatenate(batches)
    assert sorted(order) == list(range(len(media)))
    assert max(map(len, batches)) <= size
    assert np.count_nonzero(np.diff(media[order])) < sum(-(-count // 4) for count in Counter(media).values())


def test_a_plan_follows_the_examples_and_not_where_their_features_lie():
    media, places = np.repeat(np.arange(20), 5), np.random.default_rng(0).permutation(20)
    plans = (plan_epoch(files, 16, 2, np.random.default_rng(1)) for files in (media, places[media]))
    np.testing.assert_array_equal(*map(np.concatenate, plans))
    assert np.concatenate(plan_epoch(places[media], 16, 2, None)).tolist() == list(range(100))


def test_the_videomae_job_has_its_authors_learning_rate():
    schedule = Schedule(
        load_job("caption-videomae", ["data.format=msrvtt", "data.annotations=.", "data.media=."]), 1018
    )
    rates = [schedule.learning_rate(step - 1) for step in (1, 3000, 6000, 24000)]
    assert rates == pytest.approx([9.317e-4 * share for share in (1 / 6000, 0.5, 1, 0.5)], rel=1e-4)


def test_a_short_noam_warm_up_does_not_raise_the_peak(toys):
    usual, short = (Schedule(toys.job("caption", "train.schedule=noam"), steps) for steps in (2000, 70))
    assert max(map(short.learning_rate, range(3000))) == short.learning_rate(69) == usual.learning_rate(1999)


def test_warm_up_and_weight_decay_follow_the_size_of_the_data(toys):
    job = toys.job("caption", "train.epochs=10")
    small, large = Schedule(job, 50), Schedule(job, 40_000)
    assert (small.weight_decay, large.weight_decay) == pytest.approx((0.2, 0.01))
    assert max(range(3000), key=large.learning_rate) == 1999
    assert max(range(500), key=small.learning_rate) == 49


def test_ten_layers_and_bpe_learn_as_two_layers_of_words_do(toys, workspace):
    def history(*overrides):
        narrowed = ["train.warmup_epochs=1", "train.learning_rate=2", "features.period=1", "train.epochs=6"]
        job = load_job("caption-videomae", [*toys.overrides("caption"), *narrowed, *overrides])
        _, task, train, val = prepare(job, workspace)
        return fit(job, task, train, val, CPU, lambda state: None).history

    usual, deep, pieces = history(), history("model.layers=10"), history("vocabulary.merges=40")
    assert deep[-1]["val_loss"] < 1.1 * usual[-1]["val_loss"] < 0.9 * usual[0]["val_loss"]
    assert max(epoch["val_bleu2"] for epoch in pieces) > 0.8 * max(epoch["val_bleu2"] for epoch in usual) > 0.3


def gradients_and_history(jobs, workspace):
    results = []
    for job in jobs:
        _, task, train, val = prepare(job, workspace)
        torch.manual_seed(0)
        model = task.build_model({column: table.shape for column, table in train.features.items()})
        replica = ranks.replicate(model)
        for batch in BATCHES:
            model.zero_grad()
            backward(replica, task.samples(*train), batch, "float32")
            results.append({name: weight.grad.clone() for name, weight in model.named_parameters()})
        results.append(fit(job, task, train, val, CPU, lambda state: None).history)
    return results


def one_of_two_ranks(rank, jobs, workspace):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{workspace.root}/rendezvous", rank=rank, world_size=2)
    torch.save(gradients_and_history(jobs, workspace), workspace.root / f"rank{rank}.pt")
    dist.destroy_process_group()


def test_two_ddp_workers_give_one_workers_gradients_and_scores(toys, workspace):
    jobs = [toys.job(task, "train.epochs=1", "train.learning_rate=1e-4") for task in ("caption", "vqa")]
    jobs += [toys.job("vqa-vgg-lstm", "train.epochs=1", "train.learning_rate=1e-4", "model.fusion=concat")]
    expected = gradients_and_history(jobs, workspace)
    torch.multiprocessing.spawn(one_of_two_ranks, (jobs, workspace), 2)
    for rank in 0, 1:
        torch.testing.assert_close(torch.load(workspace.root / f"rank{rank}.pt"), expected, atol=1e-5, rtol=1e-4)


class Interruption(Exception):
    pass


def unbroken_and_resumed(job, workspace, folder, epochs):
    """The second is interrupted after so many `epochs`, which may be a fraction."""
    _, task, train, val = prepare(job, workspace)

    def interrupt(done):
        if done > epochs:
            raise Interruption

    unbroken, steps = fit(job, task, train, val, CPU, lambda state: None), []
    with pytest.raises(Interruption):
        fit(job, task, train, val, CPU, lambda state: None, Checkpoints(folder, 0), interrupt)
    ranks.gather(None)
    torch.manual_seed(99)
    resumed = fit(job, task, train, val, CPU, lambda state: None, Checkpoints(folder, 0), steps.append)
    assert resumed.history == unbroken.history
    torch.testing.assert_close(resumed.model.state_dict(), unbroken.model.state_dict(), atol=0, rtol=0)
    torch.testing.assert_close(resumed.best, unbroken.best, atol=0, rtol=0)
    return steps[0]


@pytest.mark.parametrize("name", ["caption", "vqa", "vqa-resnet-lstm", "vqa-multiple-choice"])
@pytest.mark.parametrize("epochs", [1, 1.8])
def test_a_resumed_training_ends_as_an_unbroken_one(toys, workspace, tmp_path, name, epochs):
    job = toys.job(name, "train.epochs=3", "model.dropout=0.1", "train.batch_size=8")
    assert epochs - 0.5 < unbroken_and_resumed(job, workspace, tmp_path / "run", epochs) < epochs + 0.1
    assert [path.name for path in (tmp_path / "run").iterdir()] == [TRAINED]


def one_of_three_ranks(rank, job, workspace):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{workspace.root}/rendezvous", rank=rank, world_size=3)
    assert unbroken_and_resumed(job, workspace, workspace.runs, 1.8) > 1.2
    dist.destroy_process_group()


@pytest.mark.slow
def test_three_ranks_resume_within_an_epoch_each_with_its_own_draws_and_statistics(toys, workspace):
    job = toys.job("vqa-resnet-lstm", "train.epochs=2", "model.dropout=0.1", "train.batch_size=12")
    prepare(job, workspace)
    torch.multiprocessing.spawn(one_of_three_ranks, (job, workspace), 3)
    assert len(Checkpoint.read(workspace.runs / TRAINED).progress.history) == 2


def test_weights_that_share_their_memory_as_cudnns_do_are_saved(tmp_path):
    model = torch.nn.LSTM(3, 2)
    torch.nn.utils.vector_to_parameters(torch.arange(56.0), model.parameters())
    State(model, {}, 0).save(tmp_path / "saved")
    (restored := State(torch.nn.LSTM(3, 2), {}, 0)).restore(Checkpoint.read(tmp_path / "saved"))
    torch.testing.assert_close(restored.model.state_dict(), model.state_dict())


def test_training_stops_early_and_keeps_the_best_epoch(toys, workspace):
    job = toys.job("vqa", "train.epochs=60", "train.patience=2")
    _, task, train, val = prepare(job, workspace)
    state = fit(job, task, train, val, CPU, lambda state: None)
    scores = [epoch["val_accuracy"] for epoch in state.history]
    assert len(scores) == state.best_epoch + 2 < 60
    state.model.load_state_dict(state.best)
    answers = [prediction["answer"] for prediction in predict(task, state.model, *val)]
    assert score(task.scorer(val.examples), answers)["accuracy"] == max(scores) > scores[-1]


def test_divergence_is_an_error(toys, workspace):
    job = toys.job("caption", "train.learning_rate=1e20")
    _, task, train, val = prepare(job, workspace)
    with pytest.raises(UserError, match="diverged in epoch 1"):
        fit(job, task, train, val, CPU, lambda state: None)
