"""The training step that a GPU runs. Without one, a recording of the CPU's operations stands for a CUDA graph."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.captioners import DEVICES, KINDS, captioner
from tests.toys import prepare
from vqa_ray.features.table import resident
from vqa_ray.training import graphs
from vqa_ray.training.loop import fit
from vqa_ray.training.state import State
from vqa_ray.training.steps import backward, step

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
aten = torch.ops.aten


class Recording(TorchDispatchMode):
    """As a graph does, it refuses to read values on the host, and replays on the same memory with no Python between."""

    def __init__(self, work):
        super().__init__()
        self.operations = []
        with self:
            work()

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        assert not {torch.Tag.data_dependent_output} & {*operation.tags}, operation
        assert operation.overloadpacket not in (aten.nonzero, aten.lift_fresh, aten.masked_select), operation
        results = operation(*arguments, **options or {})
        self.operations.append((operation, arguments, options or {}, results))
        return results

    @torch.no_grad()
    def __call__(self):
        for operation, arguments, options, results in self.operations:
            if not operation.is_view:
                for kept, new in zip(tree_leaves(results), tree_leaves(operation(*arguments, **options)), strict=True):
                    if kept is not None and kept.data_ptr() != new.data_ptr():
                        kept.data.copy_(new)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("seed", "kind"), list(enumerate(KINDS)))
def test_a_graph_gives_the_plain_steps_loss_and_gradients_as_batches_and_weights_change(
    toys, monkeypatch, seed, kind, device
):
    captures, capture = [], graphs.captured if device == "cuda" else Recording
    monkeypatch.setattr(graphs, "captured", lambda work: captures.append(work) or capture(work))
    task, examples, features, model = captioner(toys, kind, device, seed)
    samples, rng = (
        task.samples(examples, resident({"media": features}, torch.device(device))),
        np.random.default_rng(0),
    )
    graphed, state = graphs.Graphed(model, samples, "float32"), State(model, {}, 0)
    for size in 2, 1, 2, 20, 5, 20, 1, 12, 3, 20:
        batch, plain = rng.permutation(len(samples.media))[:size], deepcopy(model)
        torch.testing.assert_close(graphed(batch), backward(plain, samples, batch, "float32"))
        torch.testing.assert_close(*([weight.grad for weight in each.parameters()] for each in (model, plain)))
        step(state, 0.01, 0)
    assert 1 < len(captures) < 7


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("clip_norm", [0.01, 100])
def test_a_step_clips_as_torch_does(toys, clip_norm, device):
    task, examples, features, model = captioner(toys, "plain", device)
    samples, ours, theirs = (
        task.samples(examples, {"media": features}),
        State(model, {}, 0),
        State(deepcopy(model), {}, 0),
    )
    for state in ours, theirs:
        backward(state.model, samples, np.arange(9), "float32")
    torch.nn.utils.clip_grad_norm_(theirs.model.parameters(), clip_norm)
    step(ours, 0.01, 0, clip_norm), step(theirs, 0.01, 0, 0)
    moments = ([moments["exp_avg"] for moments in state.optimizer.state.values()] for state in (ours, theirs))
    torch.testing.assert_close(*moments, rtol=1e-4, atol=1e-9)


@needs_gpu
@pytest.mark.parametrize("name", ["caption", "vqa", "vqa-multiple-choice"])
def test_on_cuda_features_are_resident_and_no_step_waits_for_the_gpu(toys, workspace, name):
    job, cuda = toys.job(name, "model.dropout=0.1"), torch.device("cuda")
    _, task, train, _ = prepare(job, workspace)
    features = resident(train.features, cuda)
    assert all(table.tokens.is_cuda for table in features.values())
    state = State(task.build_model({name: table.shape for name, table in features.items()}).to(cuda), {}, 0)
    samples = task.samples(train.examples, features)
    try:
        for mode in "default", "error":  # The first step makes the optimiser's state.
            torch.cuda.set_sync_debug_mode(mode)
            backward(state.model, samples, np.arange(8), "auto")
            step(state, 0.01, 0.1)
    finally:
        torch.cuda.set_sync_debug_mode("default")


@needs_gpu
def test_on_cuda_training_learns_as_much_with_graphs_as_without(toys, workspace):
    def last_loss(*overrides):
        job = toys.job("caption", "model.dropout=0.1", "train.epochs=6", *overrides)
        return fit(job, *prepare(job, workspace)[1:], torch.device("cuda"), lambda state: None).history[-1]["val_loss"]

    assert last_loss() == pytest.approx(last_loss("train.cuda_graphs=false"), rel=0.1)
