"""An image backbone applied to images, or to each frame of a clip."""

from collections.abc import Sequence
from itertools import chain, compress, pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, cosine_similarity

from vqa_ray.config import ImageFeatures, Precision
from vqa_ray.devices import autocast, float_type, local_device
from vqa_ray.encoders import Tokens, int8
from vqa_ray.encoders.backbones import BACKBONES, Backbone
from vqa_ray.encoders.batches import Batches
from vqa_ray.encoders.drawings import drawing
from vqa_ray.encoders.linear import freeze
from vqa_ray.encoders.pixels import FRAME_BATCH_PIXELS, frames_of, normalise
from vqa_ray.encoders.sharing import shared
from vqa_ray.encoders.weights import Weights
from vqa_ray.errors import UserError

DRAWINGS, UNSEEN_DRAWINGS = range(12), range(12, 14)
LEAST_COSINE = 0.95


class ImageEncoder:
    """Gives each frame a summary token, then a `grid` x `grid` pooling of its feature map."""

    def __init__(self, settings: ImageFeatures, weights: Weights, gpu: bool, precision: Precision) -> None:
        self.settings = settings
        self.precision = precision
        self.device = local_device(gpu)
        self.batches = Batches(self.device, FRAME_BATCH_PIXELS[self.device.type])
        if weights.library not in BACKBONES:
            raise UserError(f"{weights.source} is not an image encoder")
        self.regions = settings.regions and settings.grid and weights.has_text_tower
        # Jobs that pool it in other ways, or take other frames, still hold one copy. Only timm's reads the grid.
        key = weights.revision, settings.size, settings.precision, weights.library == "timm" and not settings.grid
        self.backbone = shared((*key, self.device, precision), lambda: self._load(weights))

    @property
    def model(self) -> nn.Module:
        return self.backbone.model

    def _load(self, weights: Weights) -> Backbone:
        backbone = BACKBONES[weights.library](weights, self.settings.size, self.settings.grid)
        if getattr(getattr(backbone.model, "config", None), "mask_ratio", None) is not None:
            raise UserError(f"{weights.source} shuffles its patches at random; use its timm version")
        if self.settings.precision == "int8" and int8.is_supported(self.device):
            self._quantise(backbone, weights.source)
        freeze(backbone.model, self.device, self.precision)
        return backbone

    def _quantise(self, backbone: Backbone, name: str) -> None:
        def summaries(seeds: range) -> Tensor:
            drawings = [drawing(seed, self.settings.size) for seed in seeds]
            found = self.batches.map(lambda frames: self._read(backbone, frames)[0], drawings, self.settings.size**2)
            return torch.from_numpy(found).float()

        backbone.model.eval().requires_grad_(False)
        before = summaries(UNSEEN_DRAWINGS)
        if not int8.quantise(backbone.model, lambda: summaries(DRAWINGS), float_type(self.device, self.precision)):
            raise UserError(f"features.precision=int8 is for transformers, and {name} has no layers that it speeds up")
        if not (alike := cosine_similarity(summaries(UNSEEN_DRAWINGS), before).mean()) > LEAST_COSINE:
            raise UserError(f"features.precision=int8 would spoil {name}: its features keep a cosine of {alike:.2f}")

    @torch.inference_mode()
    def __call__(self, inputs: Sequence[bytes]) -> list[Tokens]:
        settings = self.settings
        # A frame is encoded once, though it be an image that stands for a whole clip, or a repeated keyframe.
        clips, repeats = zip(*(_runs(frames_of(pixels, settings.size)) for pixels in inputs), strict=True)
        tokens = self.batches.map(self._encode, list(chain.from_iterable(clips)), settings.size**2)
        return [
            np.concatenate(clip[np.resize(places, settings.frames)])[:: settings.period]
            for clip, places in zip(np.split(tokens, np.cumsum(list(map(len, clips)))[:-1]), repeats, strict=True)
        ]

    def _read(self, backbone: Backbone, frames: Tensor) -> tuple[Tensor, Tensor]:
        with autocast(self.device, self.precision, few_shapes=True):
            return backbone(normalise(frames, backbone.statistics))

    def _encode(self, frames: Tensor) -> Tensor:
        """Tokens [frames, 1 + grid², width] for uint8 `frames` [frames, size, size, 3]."""
        summary, patches = self._read(self.backbone, frames)
        tokens = [summary[:, None]]
        if self.regions:
            tokens.append(self._regions(patches))
        elif self.settings.grid:
            tokens.append(adaptive_avg_pool2d(patches, self.settings.grid).flatten(2).mT)
        return torch.cat(tokens, 1)

    def _regions(self, patches: Tensor) -> Tensor:
        """Each cell's summary [frames, grid², width], as if it were a whole image: a vector that matches text."""
        grid = self.settings.grid
        quarters = adaptive_avg_pool2d(patches, 2 * grid).unflatten(3, (grid, 2)).unflatten(2, (grid, 2))
        cells = quarters.permute(0, 2, 4, 3, 5, 1).reshape(len(patches) * grid**2, 4, -1)
        with autocast(self.device, self.precision):
            return self.model.get_submodule("head")(cells).float().unflatten(0, (len(patches), -1))


def _runs(frames: NDArray[np.uint8]) -> tuple[list[NDArray[np.uint8]], NDArray[np.int64]]:
    """One of each run of equal `frames`, and the run that each frame is in."""
    # A few rows tell most frames apart.
    opens = [True, *(not ((a[::32] == b[::32]).all() and (a == b).all()) for a, b in pairwise(frames))]
    return list(compress(frames, opens)), np.cumsum(opens) - 1
