"""Captions that a model writes of an image, as sentence vectors."""

from collections.abc import Sequence
from itertools import chain
from zlib import crc32

import numpy as np
import torch
import transformers
from torch import Tensor

from vqa_ray.config import CaptionFeatures, Precision, SentenceFeatures
from vqa_ray.devices import autocast, local_device
from vqa_ray.encoders import Tokens, load_encoder
from vqa_ray.encoders.linear import freeze
from vqa_ray.encoders.pixels import frames_of, normalise
from vqa_ray.encoders.pretrained import load_model, load_tokenizer, pixel_statistics
from vqa_ray.encoders.weights import Weights
from vqa_ray.errors import UserError

SAMPLING = {"temperature": 1.0, "top_k": 50, "top_p": 0.9, "repetition_penalty": 1.2}
MAX_TOKENS = 30


class CaptionReader:
    """Gives a vector for each caption of each image."""

    def __init__(self, settings: CaptionFeatures, weights: Weights, gpu: bool, precision: Precision) -> None:
        assert weights.reader
        self.encoder = load_encoder(SentenceFeatures(encoder=settings.reader), weights.reader, gpu, precision)

    def __call__(self, captions: Sequence[Sequence[str]]) -> list[Tokens]:
        vectors = np.concatenate(self.encoder([caption.encode() for caption in chain.from_iterable(captions)]))
        return np.split(vectors, np.cumsum([len(image) for image in captions])[:-1])


class BlipEncoder:
    def __init__(self, settings: CaptionFeatures, weights: Weights, gpu: bool, precision: Precision) -> None:
        if weights.family != "blip":
            raise UserError(f"captions.generator: {weights.source} is neither BLIP nor a registered caption model")
        self.settings = settings
        self.precision = precision
        self.device = local_device(gpu)
        self.model = load_model(weights, transformers.BlipForConditionalGeneration)
        freeze(self.model, self.device, precision)
        self.tokenizer = load_tokenizer(weights)
        self.statistics = pixel_statistics(weights)
        self.reader = CaptionReader(settings, weights, gpu, precision)

    def __call__(self, inputs: Sequence[bytes]) -> list[Tokens]:
        return self.reader([self.captions(pixels) for pixels in inputs])

    @torch.inference_mode()
    def captions(self, pixels: bytes) -> list[str]:
        """They follow from the image and the seed alone, so that serving draws what extraction drew."""
        image = torch.tensor(frames_of(pixels, self.model.config.vision_config.image_size), device=self.device)
        generator = torch.Generator(self.device).manual_seed(crc32(pixels, self.settings.seed))

        def draw(_: Tensor, logits: Tensor) -> Tensor:
            """Leaves `generate` no choice, as other threads also use the generator that it draws from."""
            drawn = logits.softmax(1).multinomial(1, generator=generator)
            return torch.full_like(logits, -torch.inf).scatter(1, drawn, 0)

        warpers = transformers.TopKLogitsWarper(SAMPLING["top_k"]), transformers.TopPLogitsWarper(SAMPLING["top_p"])
        with autocast(self.device, self.precision):
            ids = self.model.generate(
                normalise(image, self.statistics),
                do_sample=True,
                num_return_sequences=self.settings.count,
                max_new_tokens=MAX_TOKENS,
                repetition_penalty=SAMPLING["repetition_penalty"],
                logits_processor=transformers.LogitsProcessorList([*warpers, draw]),
            )
        return self.tokenizer.batch_decode(ids[:, 1:], skip_special_tokens=True)
