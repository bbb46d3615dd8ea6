"""Frozen backbones, each with its preprocessing. Their modules import torch, so they load on demand."""

from collections.abc import Callable, Sequence
from pkgutil import resolve_name

import numpy as np
from numpy.typing import NDArray

from vqa_ray.config import ImageFeatures, Precision, TextFeatures
from vqa_ray.encoders.weights import Weights

Tokens = NDArray[np.float16]
Encoder = Callable[[Sequence[bytes]], list[Tokens]]
"""From decoded inputs (RGB frames, or UTF-8 text) to features [tokens, width] for each."""

ENCODERS = {
    ImageFeatures: "vqa_ray.encoders.image:ImageEncoder",
    TextFeatures: "vqa_ray.encoders.text:TextEncoder",
}


def load_encoder(settings: ImageFeatures | TextFeatures, weights: Weights, gpu: bool, precision: Precision) -> Encoder:
    return resolve_name(ENCODERS[type(settings)])(settings, weights, gpu, precision)
