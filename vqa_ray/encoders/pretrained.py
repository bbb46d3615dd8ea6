"""Loads transformers checkpoints, strictly and quietly."""

import os
from typing import Any

import torch
import transformers

from vqa_ray.encoders.pixels import Statistics
from vqa_ray.encoders.weights import Weights
from vqa_ray.errors import UserError, some

# For a checkpoint with no safetensors, it would have the hub open a pull request with them, and download that too.
os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")


def from_pretrained(loader: Any, weights: Weights, **options: Any) -> Any:
    """What one of transformers' `Auto` classes reads from `weights`."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    revision = None if weights.local else weights.revision
    with weights.loading():
        return loader.from_pretrained(weights.source, revision=revision, trust_remote_code=False, **options)


def load_model(weights: Weights, loader: Any = transformers.AutoModel) -> Any:
    options = {"dtype": torch.float32, "output_loading_info": True, "ignore_mismatched_sizes": True}
    model, report = from_pretrained(loader, weights, **options)
    if misshapen := sorted(key for key, *_ in report["mismatched_keys"]):  # Its own error points to a hidden log.
        raise UserError(f"the config.json of the encoder {weights.source} does not fit the weights {some(misshapen)}")
    # transformers fills a missing weight at random. Classifiers lack the pooler, whose output is unused.
    if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
        raise UserError(f"the encoder {weights.source} lacks the weights {some(missing)}")
    return model


def load_tokenizer(weights: Weights) -> Any:
    tokenizer = from_pretrained(transformers.AutoTokenizer, weights)
    # Where it finds no files, transformers makes one of little but special tokens, to which every word is unknown.
    if len(tokenizer) < 2 * len(tokenizer.all_special_ids):
        raise UserError(f"the encoder {weights.source} has no tokenizer, or it could not be downloaded")
    return tokenizer


def pixel_statistics(weights: Weights) -> Statistics:
    processor = from_pretrained(transformers.AutoImageProcessor, weights)
    return Statistics(processor.image_mean, processor.image_std) if processor.do_normalize else Statistics([0], [1])
