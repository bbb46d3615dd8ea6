"""Frozen backbones, each with its preprocessing. Their modules import torch, so they load on demand."""

from collections.abc import Callable, Sequence
from pkgutil import resolve_name

import numpy as np
from numpy.typing import NDArray

from vqa_ray.config import (
    CaptionFeatures,
    Encoding,
    ImageFeatures,
    ObjectFeatures,
    Precision,
    SentenceFeatures,
    TextFeatures,
    WordVectors,
)
from vqa_ray.encoders.weights import Weights

Tokens = NDArray[np.float16]
Encoder = Callable[[Sequence[bytes]], list[Tokens]]
"""From decoded inputs (RGB frames, or UTF-8 text) to features [tokens, width] for each."""

ENCODERS = {
    (ImageFeatures, None): "vqa_ray.encoders.image:ImageEncoder",
    (ImageFeatures, "videomae"): "vqa_ray.encoders.videomae:VideoMaeEncoder",
    (ObjectFeatures, None): "vqa_ray.encoders.objects:ObjectEncoder",
    (CaptionFeatures, None): "vqa_ray.encoders.captions:BlipEncoder",
    (CaptionFeatures, "bundle"): "vqa_ray.training.captioner:BundleEncoder",
    (TextFeatures, None): "vqa_ray.encoders.text:TextEncoder",
    (TextFeatures, "siglip"): "vqa_ray.encoders.phrase:PhraseEncoder",
    (SentenceFeatures, None): "vqa_ray.encoders.text:SentenceEncoder",
    (SentenceFeatures, "siglip"): "vqa_ray.encoders.phrase:PhraseEncoder",
    (WordVectors, None): "vqa_ray.encoders.words:WordEncoder",
}
"""By what is encoded and the family of the weights. None stands for any other family."""


def load_encoder(settings: Encoding, weights: Weights, gpu: bool, precision: Precision) -> Encoder:
    name = ENCODERS.get((type(settings), weights.family)) or ENCODERS[type(settings), None]
    return resolve_name(name)(settings, weights, gpu, precision)
