"""An epoch of CNN + LSTM: ours, beside the same model behind a per-sample DataLoader that pads to 22 words.

The questions are real, and the image features are random ones of the encoder's width.
"""

import argparse
from copy import deepcopy
from functools import partial
from math import ceil
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn
from torch.nn.functional import nll_loss
from torch.utils.data import DataLoader, Dataset

from benchmarks.jobs import job_of
from benchmarks.timing import compare
from vqa_ray.datasets import read_examples
from vqa_ray.devices import autocast, local_device
from vqa_ray.features.table import FeatureTable
from vqa_ray.tasks.vqa.lstm.model import CnnLstm
from vqa_ray.tasks.vqa.lstm.task import LstmTask
from vqa_ray.training.loop import train_epoch
from vqa_ray.training.schedule import Schedule
from vqa_ray.training.state import State
from vqa_ray.training.steps import differentiator
from vqa_ray.workspace import Workspace

PADDED = 22
WIDTHS = {"vqa-resnet-lstm": 512, "vqa-vgg-lstm": 4096}


class PaddedCnnLstm(nn.Module):
    """The weights of `model`, run by torch's own LSTM over a rectangle of words."""

    def __init__(self, model: CnnLstm) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor, words: Tensor) -> Tensor:
        _, states = self.model.lstm(self.model.embedding(words.T.flatten()).unflatten(0, words.T.shape))
        return self.model.answer(images, *states)


class Questions(Dataset):
    """Tokenises and pads at each access, as the original does."""

    def __init__(self, task: LstmTask, examples: pa.Table, images: np.ndarray) -> None:
        votes = task.targets(examples)
        self.rows, self.answers = np.flatnonzero(votes.sum(1)), votes.argmax(1)
        self.lexicon, self.questions, self.images = task.lexicon, examples["question"].to_pylist(), images

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor, int]:
        row, words = self.rows[index], torch.zeros(PADDED, dtype=torch.int64)
        ids = self.lexicon.encode([self.questions[row]])[0][:PADDED]
        words[: len(ids)] = torch.from_numpy(ids)
        return torch.from_numpy(self.images[row]), words, int(self.answers[row])


def padded_epoch(model: nn.Module, optimizer: torch.optim.Optimizer, loader: DataLoader, precision: str) -> None:
    device = local_device(True)
    for images, words, answers in loader:
        with autocast(device, precision):
            loss = nll_loss(model(images.to(device), words.to(device)), answers.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    loss.item()


def measure(name: str, arguments: argparse.Namespace) -> None:
    job = job_of(name, f"data.format={arguments.format}", f"data.annotations={arguments.annotations}")
    examples = read_examples(job.data).slice(0, arguments.questions)
    examples = examples.append_column("media_key", examples["media"])
    task = LstmTask.fit(job, examples, Workspace.at("workspace"))
    images = np.random.default_rng(0).random((len(examples), WIDTHS[name]), np.float32)
    features = {"media": FeatureTable.of(list(images.astype(np.float16)[:, None]))}
    samples, shapes = task.samples(examples, features), {"media": features["media"].shape}
    state = State(task.build_model(shapes).to(local_device(True)), shapes, 0)
    schedule = Schedule(job, ceil(len(samples.media) / job.train.batch_size))

    loader = DataLoader(Questions(task, examples, images), job.train.batch_size, shuffle=True, drop_last=True)
    padded = PaddedCnnLstm(deepcopy(state.model))
    optimizer = torch.optim.Adam(padded.parameters(), job.train.learning_rate)
    ours = partial(
        train_epoch, schedule, state, differentiator(job, state.model, samples), samples, lambda epochs: None
    )
    peers = {
        label: partial(padded_epoch, padded, optimizer, loader, precision)
        for label, precision in (("padded in float32", "float32"), ("padded in our precision", "auto"))
    }
    for warm_up in ours, *peers.values():
        warm_up()
    compare(name, "questions/s", len(samples.media), ours, peers, arguments.rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("annotations", type=Path)
    parser.add_argument("--format", default="vqa")
    parser.add_argument("--questions", type=int, default=6400)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    for name in WIDTHS:
        measure(name, arguments)


if __name__ == "__main__":
    main()
