"""What changes from step to step, and with the size of the data."""

import math
from dataclasses import dataclass

from vqa_ray.config import GradientJob

FULL_DECAY_STEPS = 1000
# Noam's peak rises as its warm-up shortens. A small data set's epoch would raise it past what deep decoders bear.
SHORTEST_NOAM_WARMUP = 2000


@dataclass(frozen=True)
class Schedule:
    job: GradientJob
    epoch_steps: int

    @property
    def steps(self) -> int:
        return self.job.train.epochs * self.epoch_steps

    @property
    def weight_decay(self) -> float:
        """Less in a long run: decay that keeps 500 clips from being learnt by heart would erase 500,000."""
        return self.job.train.weight_decay * min(1, FULL_DECAY_STEPS / self.steps) ** 0.5

    @property
    def warmup_steps(self) -> float:
        settings = self.job.train
        in_epochs = math.inf if settings.warmup_epochs is None else settings.warmup_epochs * self.epoch_steps
        return min(settings.warmup_steps, in_epochs)

    def learning_rate(self, done: int) -> float:
        """For the step after `done` others."""
        settings, step, warmup = self.job.train, done + 1, max(self.warmup_steps, 1)
        if settings.schedule == "noam":
            peak = settings.learning_rate * (self.job.model.width * max(warmup, SHORTEST_NOAM_WARMUP)) ** -0.5
            return peak * min(step / warmup, (warmup / step) ** 0.5)
        decay = (1 + math.cos(math.pi * done / self.steps)) / 2 if settings.schedule == "cosine" else 1
        return settings.learning_rate * min(1, step / warmup) * decay

    def average_weight(self, done: int) -> float:
        """The newest weights' share of the average. Its horizon grows from nothing, to forget the random start."""
        if not self.job.train.average_epochs:  # Then it is a copy, which only validation needs.
            return float((done + 1) % self.epoch_steps == 0)
        return 1 / max(min(self.job.train.average_epochs * self.epoch_steps, done / 4), 1)
