"""Loads transformers checkpoints, strictly and quietly."""

from typing import Any

import torch
import transformers

from vqa_ray.encoders.pixels import Statistics
from vqa_ray.encoders.weights import Weights
from vqa_ray.errors import UserError, some


def from_pretrained(loader: Any, weights: Weights, **options: Any) -> Any:
    """What one of transformers' `Auto` classes reads from `weights`."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    revision = None if weights.local else weights.revision
    try:
        return loader.from_pretrained(weights.source, revision=revision, trust_remote_code=False, **options)
    except (OSError, ValueError) as error:
        raise UserError(f"the encoder {weights.source} cannot be loaded: {str(error)[:400]}") from error


def load_model(weights: Weights, loader: Any = transformers.AutoModel) -> Any:
    model, report = from_pretrained(loader, weights, dtype=torch.float32, output_loading_info=True)
    # transformers fills a missing weight at random. Classifiers lack the pooler, whose output is unused.
    if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
        raise UserError(f"the encoder {weights.source} lacks the weights {some(missing)}")
    return model


def pixel_statistics(weights: Weights) -> Statistics:
    processor = from_pretrained(transformers.AutoImageProcessor, weights)
    return Statistics(processor.image_mean, processor.image_std) if processor.do_normalize else Statistics([0], [1])
