"""Training steps at width 768, 2 layers and 98 tokens a clip: ours beside a padded `nn.TransformerDecoder`.

Features are random, which does not change the work.
"""

from argparse import Namespace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from benchmarks.jobs import captioned, job_of, random_features
from benchmarks.padded import PaddedCaptioner, captions_of
from benchmarks.timing import Work, check, race, report
from vqa_ray.config import Precision
from vqa_ray.devices import autocast, keep_freed_memory, local_device, uses_bf16
from vqa_ray.features.inputs import Indices
from vqa_ray.features.table import Features, resident
from vqa_ray.tasks.caption.model import Captioner
from vqa_ray.tasks.caption.task import CaptionTask
from vqa_ray.tasks.samples import Samples
from vqa_ray.training.batches import plan_epoch
from vqa_ray.training.state import State
from vqa_ray.training.steps import differentiator, step

TOKENS, WIDTH, CLIPS, BATCH = 98, 768, 400, 64
SETTINGS = "model.width=768", "model.feed_forward=2048", "model.max_tokens=49", f"train.batch_size={BATCH}"
DEVICE = local_device(gpu=True)
STEPS = 100 if DEVICE.type == "cuda" else 3


class Setup(NamedTuple):
    """The same in every process."""

    task: CaptionTask
    examples: pa.Table
    features: Features
    samples: Samples
    model: Captioner
    batches: list[Indices]


def set_up(annotations: Path | None, precision: Precision, tokens: int) -> Setup:
    job, examples = job_of("caption", *SETTINGS, f"precision={precision}"), captioned(annotations)
    task, examples = CaptionTask.fit(job, examples, None), examples.slice(0, CLIPS)
    features = resident({"media": random_features(CLIPS, tokens, WIDTH)}, DEVICE)
    samples = task.samples(examples, features)
    torch.manual_seed(0)
    model = task.build_model({"media": (tokens, WIDTH)}).to(DEVICE)
    batches = plan_epoch(samples.media, BATCH, job.train.group_size, np.random.default_rng(0))
    return Setup(task, examples, features, samples, model, batches)


def ours(precision: Precision, annotations: Path | None, tokens: int = TOKENS) -> Work:
    keep_freed_memory(training=True)
    task, _, _, samples, model, batches = set_up(annotations, precision, tokens)
    state, gradients = State(model, {}, 0.01), differentiator(task.job, model, samples)
    with torch.no_grad():
        first = float(samples.loss(state.average, batches[0]) / samples.terms[batches[0]].sum())

    def work(left: cycle) -> float:
        for batch in islice(left, STEPS):
            loss = gradients(batch)
            step(state, 1e-4, 0.01)
        loss.item()
        return first

    return partial(work, cycle(batches))


def padded(precision: Precision, annotations: Path | None, tokens: int = TOKENS) -> Work:
    task, examples, features, samples, model, batches = set_up(annotations, precision, tokens)
    model, captions = PaddedCaptioner(model, task.job.model).to(DEVICE), captions_of(task, examples)
    optimizer, clips = torch.optim.AdamW(model.parameters(), 1e-4, fused=True), features["media"].stacked()

    def loss_of(batch: Indices) -> torch.Tensor:
        return model.loss(clips[samples.media[batch] // tokens], [captions[row] for row in batch])

    with torch.no_grad():
        model.eval()
        first = float(loss_of(batches[0]))
        model.train()

    def work(left: cycle) -> float:
        for batch in islice(left, STEPS):
            with autocast(DEVICE, precision):
                loss = loss_of(batch)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
            optimizer.step()
            optimizer.zero_grad()
        loss.item()
        return first

    return partial(work, cycle(batches))


def measure(options: Namespace) -> None:
    for precision in ["auto"] * uses_bf16(DEVICE, "auto") + ["float32"]:
        sides = {side.__name__: partial(side, precision, options.annotations) for side in (ours, padded)}
        own, peer = race(sides, STEPS * BATCH, 3 * options.rounds).values()
        check(np.isclose(own.output, peer.output, rtol=1e-3), f"a loss of {own.output} against {peer.output}")
        name = f"caption training, {DEVICE.type}, {'bf16' if precision == 'auto' else precision}"
        report(name, "captions/s", own, "padded", peer)
