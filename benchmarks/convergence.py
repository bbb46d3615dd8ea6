"""Seconds of training until the padded step's best validation loss, on a job's stored features.

Both start from the same weights and follow the same schedule. Padded batches are shuffled caption by caption, as
is usual; ours keep `train.group_size` captions of a clip together. Validation is not timed.
"""

import argparse
from collections.abc import Callable, Iterator
from copy import deepcopy
from math import ceil

import numpy as np
import pyarrow.compute as pc
import torch

from benchmarks.padded import PaddedCaptioner, captions_of
from benchmarks.timing import seconds
from vqa_ray.devices import autocast, local_device
from vqa_ray.features.dataset import Dataset
from vqa_ray.features.inputs import Indices
from vqa_ray.features.store import stores_of
from vqa_ray.features.stream import pin_streams
from vqa_ray.features.table import map_features
from vqa_ray.pipeline.cluster import Cluster
from vqa_ray.pipeline.fit import fit_task
from vqa_ray.recipes import load_job
from vqa_ray.tasks.samples import Samples
from vqa_ray.training.batches import plan_epoch
from vqa_ray.training.schedule import Schedule
from vqa_ray.training.state import State
from vqa_ray.training.steps import backward, step
from vqa_ray.workspace import Workspace

CHECKS_PER_EPOCH = 4


def curve(
    state: State, samples: Samples, schedule: Schedule, group_size: int, validate: Callable[[torch.nn.Module], float]
) -> Iterator[tuple[float, float]]:
    """The seconds spent so far and the validation loss, several times an epoch."""
    job, spent, done = schedule.job, 0.0, 0

    def train(batches: list[Indices]) -> float:
        nonlocal done
        for batch in batches:
            loss = backward(state.model, samples, batch, job.precision)
            step(state, schedule.learning_rate(done), schedule.average_weight(done))
            done += 1
        return loss.item()

    for epoch in range(job.train.epochs):
        batches = plan_epoch(samples.media, job.train.batch_size, group_size, np.random.default_rng([job.seed, epoch]))
        for part in np.array_split(np.arange(len(batches)), CHECKS_PER_EPOCH):
            spent += seconds(lambda part=part, batches=batches: train([batches[index] for index in part]))
            yield spent, validate(state.average)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--workspace", default="workspace", help="where `vqa-ray extract` left the job's features")
    arguments = parser.parse_args()
    job, workspace = load_job(arguments.job, arguments.overrides), Workspace.at(arguments.workspace)
    dataset, streams = Dataset.read(job, workspace), pin_streams(job, workspace)
    with Cluster(job.device) as cluster:
        task = fit_task(job, dataset.split("train"), streams, workspace, cluster).task

    def both_ways(split: str) -> tuple[Samples, Samples, tuple[int, int]]:
        features = map_features(examples := dataset.split(split), stores_of(streams, workspace))
        packed, captions = task.samples(examples, features), captions_of(task, examples)
        clips = features["media"].take(pc.list_parent_indices(examples["references"].combine_chunks()).to_numpy())

        def loss(model: PaddedCaptioner, rows: Indices) -> torch.Tensor:
            media = clips.take(rows).stacked().to(device)
            return model.loss(media, [captions[row] for row in rows]) * packed.terms[rows].sum()

        return packed, Samples(packed.media, packed.terms, loss), clips.shape

    def validator(samples: Samples) -> Callable[[torch.nn.Module], float]:
        batches = plan_epoch(samples.media, job.train.batch_size, 1, None)
        return torch.no_grad()(
            autocast(device, job.precision)(
                lambda model: float(sum(samples.loss(model, batch) for batch in batches)) / samples.terms.sum()
            )
        )

    device = local_device(job.device != "cpu")
    (packed, padded, shape), (packed_val, padded_val, _) = both_ways("train"), both_ways("val")
    schedule = Schedule(job, ceil(len(packed.media) / job.train.batch_size))
    torch.manual_seed(job.seed)
    model = task.build_model({"media": shape}).to(device)
    peer = State(PaddedCaptioner(deepcopy(model), job.model).to(device), {}, schedule.weight_decay)
    theirs = list(curve(peer, padded, schedule, 1, validator(padded_val)))
    state = State(model, {}, schedule.weight_decay)
    ours = list(curve(state, packed, schedule, job.train.group_size, validator(packed_val)))

    time, best = min(theirs, key=lambda point: point[1])
    print(f"padded: best validation loss {best:.4f} after {time:.1f} s; {theirs[-1][0]:.1f} s in all")
    print(f"ours: best {min(loss for _, loss in ours):.4f}; {ours[-1][0]:.1f} s in all")
    reached = next((spent for spent, loss in ours if loss <= best), None)
    print(f"ours reaches it after {reached:.1f} s, {reached / time:.2f} of the time" if reached else "ours never does")


if __name__ == "__main__":
    main()
