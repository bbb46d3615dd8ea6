"""An image backbone applied to images, or to each frame of a clip."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from vqa_ray.config import ImageFeatures, Precision
from vqa_ray.devices import autocast, freeze, local_device
from vqa_ray.encoders import Tokens
from vqa_ray.encoders.backbones import BACKBONES
from vqa_ray.encoders.weights import Weights
from vqa_ray.errors import UserError

# A CPU is fastest while a batch's activations stay in its cache.
BATCH_PIXELS = {"cpu": 4 * 224**2, "cuda": 128 * 224**2}


class ImageEncoder:
    """Gives each frame a summary token, then a `grid` x `grid` pooling of its feature map."""

    def __init__(self, settings: ImageFeatures, weights: Weights, gpu: bool, precision: Precision) -> None:
        self.settings = settings
        self.precision = precision
        self.device = local_device(gpu)
        self.backbone = BACKBONES[weights.library](weights, settings.size)
        freeze(self.backbone.model, self.device, precision)
        self.mean = 255 * torch.tensor(self.backbone.mean, device=self.device).view(-1, 1, 1)
        self.std = 255 * torch.tensor(self.backbone.std, device=self.device).view(-1, 1, 1)
        if getattr(getattr(self.backbone.model, "config", None), "mask_ratio", None) is not None:
            raise UserError(f"{weights.source} shuffles its patches at random; use its timm version")

    @torch.inference_mode()
    def __call__(self, inputs: Sequence[bytes]) -> list[Tokens]:
        size = self.settings.size
        clips = [np.frombuffer(pixels, np.uint8).reshape(-1, size, size, 3) for pixels in inputs]
        frames = torch.from_numpy(np.concatenate(clips))
        batches = frames.split(max(1, BATCH_PIXELS[self.device.type] // size**2))
        tokens = torch.cat([self._encode(batch) for batch in batches]).cpu()
        # An image is encoded once, and stands for every frame of a clip.
        return [
            clip.expand(self.settings.frames, -1, -1).flatten(0, 1).numpy()
            for clip in tokens.split([len(clip) for clip in clips])
        ]

    def _encode(self, frames: Tensor) -> Tensor:
        """Tokens [frames, 1 + grid², width] for uint8 `frames` [frames, size, size, 3]."""
        pixels = frames.to(self.device, non_blocking=True).permute(0, 3, 1, 2)
        with autocast(self.device, self.precision):
            summary, patches = self.backbone((pixels - self.mean) / self.std)
        tokens = [summary[:, None]]
        if self.settings.grid:
            tokens.append(adaptive_avg_pool2d(patches, self.settings.grid).flatten(2).mT)
        return torch.cat(tokens, 1).half()
