"""Training steps at width 768, 2 layers and 98 tokens a clip: ours beside a padded `nn.TransformerDecoder`.

Captions are real, so that their lengths are. Features are random, which does not change the work.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from benchmarks.padded import PaddedCaptioner, captions_of
from benchmarks.timing import report, seconds
from vqa_ray.config import Precision
from vqa_ray.datasets import read_examples
from vqa_ray.devices import autocast, local_device, uses_bf16
from vqa_ray.features.inputs import Indices
from vqa_ray.features.table import FeatureTable
from vqa_ray.recipes import load_job
from vqa_ray.tasks.caption.settings import CaptionJob
from vqa_ray.tasks.caption.task import CaptionTask
from vqa_ray.training import loop
from vqa_ray.training.batches import plan_epoch
from vqa_ray.training.state import State
from vqa_ray.workspace import Workspace

TOKENS, WIDTH, CLIPS, STEPS = 98, 768, 500, 5
SETTINGS = ["model.width=768", "model.layers=2", "model.heads=4", "model.feed_forward=2048", "train.batch_size=64"]


def compare(job: CaptionJob, task: CaptionTask, examples: pa.Table, precision: Precision, rounds: int) -> None:
    device, rng = local_device(gpu=True), np.random.default_rng(0)
    clips = rng.standard_normal((len(examples), TOKENS, WIDTH), np.float32).astype(np.float16)
    samples = task.samples(examples, {"media": FeatureTable.of(list(clips))})
    shapes = {"media": (TOKENS, WIDTH)}
    state = State(task.build_model(shapes).to(device), shapes, job.train.weight_decay)
    padded = PaddedCaptioner(state.model, job.model).to(device)
    optimizer = torch.optim.AdamW(padded.parameters(), 1e-4, fused=True)
    captions = captions_of(task, examples)
    batches = iter(plan_epoch(samples.media, job.train.batch_size, job.train.group_size, rng))

    def padded_loss(batch: Indices) -> torch.Tensor:
        features = torch.from_numpy(clips[samples.media[batch] // TOKENS]).to(device)
        return padded.loss(features, [captions[row] for row in batch])

    def ours(steps: list[Indices]) -> float:
        for batch in steps:
            loss = loop.backward(state.model, samples, batch, precision)
            loop.step(state, 1e-4, 0.01)
        return loss.item()

    def theirs(steps: list[Indices]) -> float:
        for batch in steps:
            with autocast(device, precision):
                loss = padded_loss(batch)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(padded.parameters(), 1.0, foreach=True)
            optimizer.step()
            optimizer.zero_grad()
        return loss.item()

    first = next(batches)
    with torch.no_grad():
        padded.eval()
        packed = samples.loss(state.model.eval(), first) / samples.terms[first].sum()
        torch.testing.assert_close(packed, padded_loss(first), rtol=1e-3, atol=0)
    state.model.train(), padded.train(), ours([first]), theirs([first])

    rates: dict[object, list[float]] = {ours: [], theirs: []}
    for _ in range(rounds):
        steps = [next(batches) for _ in range(STEPS)]
        for train in ours, theirs:
            rates[train].append(sum(map(len, steps)) / seconds(lambda train=train, steps=steps: train(steps)))
    name = f"caption training, {device.type}, {'bf16' if uses_bf16(device, precision) else 'float32'}"
    report(name, "captions/s", "padded", rates[ours], rates[theirs])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("annotations", type=Path, help="captions in MSR-VTT's layout")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    data = ["data.format=msrvtt", f"data.annotations={arguments.annotations}", "data.media=."]
    job = load_job("caption", [*data, *SETTINGS, *arguments.overrides])
    examples = read_examples(job.data)
    task = CaptionTask.fit(job, examples, Workspace.at("workspace"))
    print(f"{task.tokenizer.get_vocab_size()} words, {job.train.group_size} captions of a clip together")
    compare(job, task, examples.slice(0, CLIPS), "float32", arguments.rounds)
    if uses_bf16(local_device(gpu=True), "auto"):
        compare(job, task, examples.slice(0, CLIPS), "auto", arguments.rounds)


if __name__ == "__main__":
    main()
