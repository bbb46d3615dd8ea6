"""Tiny caption models of every kind, on random captions and features."""

import numpy as np
import pyarrow as pa
import pytest
import torch

from vqa_ray.features.table import FeatureTable
from vqa_ray.tasks.caption.task import CaptionTask

SHAPE = 20, 12
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]
KINDS = {
    "plain": [],
    "grounded": [],
    "videomae": ["model.positions=sinusoidal", "model.tied_output=false"],
    "post-norm": ["model.norm=post", "vocabulary.merges=6"],
}


def random_features(rng, count, tokens=lambda: SHAPE[0]):
    return FeatureTable.of([rng.normal(size=(tokens(), SHAPE[1])).astype(np.float16) for _ in range(count)])


def captioner(toys, kind, device, seed=0, steps=0):
    """The task, its examples and their features, and a model trained on them for `steps`."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    references = [
        [" ".join(map(str, rng.integers(12, size=rng.integers(1, 12)))) for _ in range(rng.integers(1, 6))]
        for _ in range(10)
    ]
    examples, features = pa.table({"references": references}), random_features(rng, 10)
    task = CaptionTask.fit(toys.job("caption", "model.max_tokens=24", *KINDS[kind]), examples, None)
    if kind == "grounded":
        phrases = {text: rng.normal(size=(1, SHAPE[1])).astype(np.float16) for text in task.phrases(examples)}
        task = task.grounded(examples, phrases, lambda: features.tokens.view(-1, *SHAPE))
    model = task.build_model({"media": SHAPE}).to(device)
    samples, optimizer = task.samples(examples, {"media": features}), torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(steps):
        optimizer.zero_grad()
        samples.loss(model, np.arange(len(samples.media))).backward()
        optimizer.step()
    return task, examples, features, model
