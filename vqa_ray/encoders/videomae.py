"""VideoMAE, which reads a clip's frames together."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from vqa_ray.config import ImageFeatures, Precision
from vqa_ray.devices import autocast, local_device
from vqa_ray.encoders import Tokens
from vqa_ray.encoders.batches import Batches
from vqa_ray.encoders.linear import freeze
from vqa_ray.encoders.pixels import FRAME_BATCH_PIXELS, frames_of, normalise
from vqa_ray.encoders.pretrained import load_model, pixel_statistics
from vqa_ray.encoders.weights import Weights
from vqa_ray.errors import UserError


class VideoMaeEncoder:
    """Gives every `period`th token of the last hidden state, from the first."""

    def __init__(self, settings: ImageFeatures, weights: Weights, gpu: bool, precision: Precision) -> None:
        self.settings = settings
        self.precision = precision
        self.device = local_device(gpu)
        self.batches = Batches(self.device, FRAME_BATCH_PIXELS[self.device.type])
        self.model = load_model(weights)
        frames, size = self.model.config.num_frames, self.model.config.image_size
        if (settings.frames, settings.size) != (frames, size):
            raise UserError(f"{weights.source} needs features.frames={frames} features.size={size}")
        if settings.precision == "int8":
            raise UserError("features.precision=int8 is for image encoders, and VideoMAE reads whole clips")
        freeze(self.model, self.device, precision)
        # It is no buffer of the model, which would copy it to the GPU in every call.
        self.model.embeddings.position_embeddings = self.model.embeddings.position_embeddings.to(self.device)
        self.statistics = pixel_statistics(weights)

    @torch.inference_mode()
    def __call__(self, inputs: Sequence[bytes]) -> list[Tokens]:
        frames, size = self.settings.frames, self.settings.size
        # An image stands for every frame of a clip.
        clips = [np.broadcast_to(frames_of(pixels, size), (frames, size, size, 3)) for pixels in inputs]
        with autocast(self.device, self.precision, few_shapes=True):
            return list(self.batches.map(self._encode, clips, frames * size**2))

    def _encode(self, clips: Tensor) -> Tensor:
        """Tokens [clips, kept tokens, width] for uint8 `clips` [clips, frames, size, size, 3]."""
        *layers, last = self.model.encoder.layer
        hidden = self.model.embeddings(normalise(clips, self.statistics), None).float()
        for layer in layers:
            hidden = layer(hidden)

        # No later layer reads the tokens that are thrown away, so here they need keys and values alone.
        attention, kept = last.attention.attention, slice(None, None, self.settings.period)
        normed, hidden = last.layernorm_before(hidden), hidden[:, kept]
        queries, keys, values = (
            projected.unflatten(2, (attention.num_attention_heads, -1)).transpose(1, 2)
            for projected in (attention.query(normed[:, kept]), attention.key(normed), attention.value(normed))
        )
        attended = scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2)
        hidden = hidden + last.attention.output.dense(attended)
        hidden = last.output(last.intermediate(last.layernorm_after(hidden)), hidden)
        # A fine-tuned checkpoint has no last norm: its own comes after pooling, in the classifier.
        return self.model.layernorm(hidden) if self.model.layernorm else hidden
