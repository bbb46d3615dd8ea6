"""The loss and the scores on the validation split, after each epoch."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import torch
from torch import nn

from vqa_ray.config import GradientJob
from vqa_ray.devices import autocast, device_of
from vqa_ray.features.table import Features, take
from vqa_ray.tasks.scoring import score
from vqa_ray.tasks.task import Trainable, predict_texts
from vqa_ray.training import ranks
from vqa_ray.training.state import Epoch


def validator(job: GradientJob, task: Trainable, val: pa.Table, features: Features) -> Callable[[nn.Module], Epoch]:
    """A function that scores a model on all of `val`, each rank taking its share."""
    samples, scorer = task.samples(val, features), task.scorer(val)
    own = ranks.share(np.arange(len(val)))
    own_examples, own_features = val.take(own), take(features, own)
    rows = ranks.share(np.arange(len(samples.media)))
    size = job.train.batch_size

    @torch.inference_mode()
    def validate(model: nn.Module) -> Epoch:
        with autocast(device_of(model), job.precision):
            loss = sum(samples.loss(model, rows[start : start + size]) for start in range(0, len(rows), size))
        texts = predict_texts(task, model, own_examples, own_features)
        losses, shares = zip(*ranks.gather((float(loss), texts)), strict=True)
        scores = {"loss": sum(losses) / max(int(samples.terms.sum()), 1)}
        scores |= score(scorer, [text for share in shares for text in share])
        return {f"val_{name}": value for name, value in scores.items()}

    return validate
