"""One of our own caption models, as the generator of another model's captions."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np
import torch

from vqa_ray.config import CaptionFeatures, Precision
from vqa_ray.devices import device_of
from vqa_ray.encoders import Tokens
from vqa_ray.encoders.captions import SAMPLING, CaptionReader
from vqa_ray.encoders.weights import Weights
from vqa_ray.tasks.caption.model import Captioner
from vqa_ray.tasks.caption.sampling import own_uniforms, sample
from vqa_ray.tasks.caption.settings import Decode
from vqa_ray.tasks.caption.task import CaptionTask
from vqa_ray.training.bundle import Bundle


class BundleEncoder:
    def __init__(self, settings: CaptionFeatures, weights: Weights, gpu: bool, precision: Precision) -> None:
        bundle = Bundle.load(Path(weights.source), gpu)
        self.settings = settings
        self.task, self.model = cast(CaptionTask, bundle.task), cast(Captioner, bundle.model)
        self.encoder = bundle.streams["media"].encoder(gpu, precision)
        self.reader = CaptionReader(settings, weights, gpu, precision)

    def __call__(self, inputs: Sequence[bytes]) -> list[Tokens]:
        return self.reader(self.captions(inputs))

    @torch.inference_mode()
    def captions(self, inputs: Sequence[bytes]) -> list[list[str]]:
        """The draws follow from the pixels and the seed, which unlike features are the same on all hardware."""
        uniforms = own_uniforms(self.model, inputs, self.settings.count, self.settings.seed)
        features = torch.from_numpy(np.stack(self.encoder(inputs))).to(device_of(self.model))
        drawn = sample(self.model, features, Decode.model_validate(SAMPLING), uniforms)
        return [list(map(self.task.spell, image)) for image in drawn]
