"""A torch checkpoint as Places365 publishes them, turned into a timm folder, which holds no pickle."""

from pathlib import Path

import timm
import torch
from safetensors.torch import save

from vqa_ray.errors import UserError
from vqa_ray.storage.files import write_bytes, write_json


def convert(file: Path, folder: Path) -> None:
    try:
        saved = torch.load(file, map_location="cpu", weights_only=True)
        # It was saved from inside DataParallel.
        weights = {name.removeprefix("module."): weight for name, weight in saved["state_dict"].items()}
        architecture, classes = saved["arch"], len(next(reversed(weights.values())))
        # A name like hf-hub:owner/model would have the file choose what is downloaded.
        if architecture not in timm.list_models():
            raise ValueError(f"timm has no {architecture}")
        model = timm.create_model(architecture, num_classes=classes)
        model.load_state_dict(weights, strict=True)
    except Exception as error:  # Any file can be named here, and torch fails on each in its own way.
        reason = f"it has no {error}" if isinstance(error, KeyError) else str(error)[:400]
        raise UserError(f"the encoder {file} cannot be read as an arch and its state_dict: {reason}") from error
    write_bytes(folder / "model.safetensors", save(model.state_dict()))
    described = {"architecture": architecture, "num_classes": classes, "pretrained_cfg": model.pretrained_cfg}
    write_json(folder / "config.json", described)
