"""timm and transformers image models behind one signature."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from math import isqrt

from torch import Tensor, nn

from vqa_ray.encoders.pixels import Statistics
from vqa_ray.encoders.weights import Weights
from vqa_ray.errors import UserError


@dataclass(frozen=True)
class Backbone:
    model: nn.Module
    forward: Callable[[Tensor], tuple[Tensor, Tensor | None]]
    """From pixels to tokens [images, tokens, width] or a map [images, width, rows, columns], and any learnt pooling."""
    statistics: Statistics

    def __call__(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """A summary [images, width] and a map [images, width, rows, columns] of normalised `pixels`."""
        output, pooled = self.forward(pixels)
        output = output.float()
        if output.ndim == 4:
            return output.mean((2, 3)) if pooled is None else pooled.float(), output
        # A square image gives a square of patches; the class and register tokens stand before them.
        side = isqrt(output.shape[1])
        prefix = output.shape[1] - side**2
        patches = output[:, prefix:].unflatten(1, (side, side)).permute(0, 3, 1, 2)
        if pooled is not None:  # SigLIP's summary, the one that it matches to text.
            return pooled.float(), patches
        return output[:, 0] if prefix else output.mean(1), patches


def load_timm(weights: Weights, size: int, grid: int) -> Backbone:
    import timm

    name = f"local-dir:{weights.source}" if weights.local else f"hf-hub:{weights.source}@{weights.revision}"
    with weights.loading():
        model = timm.create_model(name, pretrained=True)
        config = model.pretrained_cfg
        if config.get("fixed_input_size") and config["input_size"][-1] != size:
            model = timm.create_model(name, pretrained=True, img_size=size)
    channels_last = getattr(model, "output_fmt", None) == "NHWC"

    def forward(pixels: Tensor) -> tuple[Tensor, Tensor | None]:
        output = model.forward_features(pixels)
        pooled = model.pool(output) if getattr(model, "global_pool", None) == "map" else None
        if output.ndim == 4 and not grid:  # As VGG's fc7 is, it may be wider than the map.
            pooled = model.forward_head(output, pre_logits=True)
        return output.permute(0, 3, 1, 2) if channels_last else output, pooled

    return Backbone(model, forward, Statistics(config["mean"], config["std"]))


def load_transformers(weights: Weights, size: int, grid: int) -> Backbone:
    from vqa_ray.encoders.pretrained import load_model, pixel_statistics

    model = load_model(weights)
    model = getattr(model, "vision_model", model)  # CLIP and its kin hold a text tower too.
    parameters = inspect.signature(model.forward).parameters
    if "pixel_values" not in parameters:
        raise UserError(f"{weights.source} is not an image encoder")
    resized = "interpolate_pos_encoding" in parameters and getattr(model.config, "image_size", size) != size
    options = {"interpolate_pos_encoding": True} if resized else {}
    if pools := getattr(model, "use_head", False):
        # Its attention puts tokens first. Unless they lie so in memory, bf16 copies a weight matrix for each token.
        model.head.register_forward_pre_hook(lambda _, inputs: inputs[0].transpose(0, 1).contiguous().transpose(0, 1))

    def forward(pixels: Tensor) -> tuple[Tensor, Tensor | None]:
        output = model(pixel_values=pixels, **options)
        return output.last_hidden_state, output.pooler_output if pools else None

    return Backbone(model, forward, pixel_statistics(weights))


BACKBONES = {"timm": load_timm, "transformers": load_transformers}
