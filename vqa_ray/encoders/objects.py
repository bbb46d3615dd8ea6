"""A transformers object detector."""

from collections.abc import Sequence

import torch
import transformers
from torch import Tensor

from vqa_ray.config import ObjectFeatures, Precision
from vqa_ray.devices import autocast, local_device
from vqa_ray.encoders import Tokens
from vqa_ray.encoders.batches import Batches
from vqa_ray.encoders.linear import freeze
from vqa_ray.encoders.pixels import FRAME_BATCH_PIXELS, frames_of, normalise
from vqa_ray.encoders.pretrained import from_pretrained, load_model, pixel_statistics
from vqa_ray.encoders.weights import Weights


class ObjectEncoder:
    """Gives each image one vector: the mean state and box of its detections, and then a count for each class."""

    def __init__(self, settings: ObjectFeatures, weights: Weights, gpu: bool, precision: Precision) -> None:
        self.settings = settings
        self.precision = precision
        self.device = local_device(gpu)
        self.batches = Batches(self.device, FRAME_BATCH_PIXELS[self.device.type])
        self.model = load_model(weights, transformers.AutoModelForObjectDetection)
        freeze(self.model, self.device, precision)
        self.statistics = pixel_statistics(weights)

    @torch.inference_mode()
    def __call__(self, inputs: Sequence[bytes]) -> list[Tokens]:
        size = self.settings.size
        images = [frames_of(pixels, size)[0] for pixels in inputs]
        vectors = self.batches.map(self._encode, images, size**2)
        return list(vectors[:, None])

    def _encode(self, images: Tensor) -> Tensor:
        with autocast(self.device, self.precision, few_shapes=True):
            output = self.model(pixel_values=normalise(images, self.statistics))
        logits, classes = output.logits.float(), self.model.config.num_labels
        # DETR has one more class, for no object. Its successors score each class by itself.
        scores, labels = (logits.softmax(2)[..., :classes] if logits.shape[2] > classes else logits.sigmoid()).max(2)
        # YOLOS puts its detections after the patches.
        detections = torch.cat([output.last_hidden_state[:, -logits.shape[1] :].float(), output.pred_boxes.float()], 2)
        mean = (scores[..., None] ** 2 * detections).sum(1) / (scores**2).sum(1, keepdim=True).clamp(min=1e-20)
        counts = scores.new_zeros(len(images), classes)
        return torch.cat([mean, counts.scatter_add_(1, labels, (scores > self.settings.threshold).float())], 1)


def class_names(weights: Weights) -> list[str]:
    """What each count is of. The detector's own list has gaps where COCO's ids do."""
    config = from_pretrained(transformers.AutoConfig, weights)
    return [config.id2label.get(label, "") for label in range(config.num_labels)]
