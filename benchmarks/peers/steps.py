"""What the scripts share: transformers' processor and model, with Pillow or torchcodec."""

import sys
from functools import cache
from io import BytesIO
from pathlib import Path
from threading import Lock

import numpy as np
import torch
import transformers
from PIL import Image

BF16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
FRAMES_AT_ONCE = 16
LOADING = Lock()
"""Daft can make several models at once, which transformers cannot."""


def arguments() -> tuple[Path, str, int, Path]:
    """The folder of media, the encoder, the frames of each file, and the folder for the Parquet files."""
    media, encoder, frames, out = sys.argv[1:]
    return Path(media), encoder, int(frames), Path(out)


@cache
def processor_of(encoder: str) -> transformers.BaseImageProcessor:
    return transformers.AutoImageProcessor.from_pretrained(encoder)


def pixels_of(source: bytes | np.ndarray, encoder: str, frames: int) -> np.ndarray:
    """[frames, 3, size, size] from a file's bytes, or from an image that the tool has decoded."""
    if frames > 1:
        from torchcodec.decoders import VideoDecoder

        decoder = VideoDecoder(source)
        images = decoder.get_frames_at([(2 * n + 1) * len(decoder) // (2 * frames) for n in range(frames)]).data
    else:
        images = Image.open(BytesIO(source)).convert("RGB") if isinstance(source, bytes) else source
    return processor_of(encoder)(images, return_tensors="pt").pixel_values.numpy()


class Model:
    def __init__(self, encoder: str) -> None:
        with LOADING:
            model = transformers.AutoModel.from_pretrained(encoder)
        self.model = getattr(model, "vision_model", model).to(torch.bfloat16 if BF16 else torch.float32).eval()

    @torch.inference_mode()
    def __call__(self, pixels: np.ndarray | torch.Tensor) -> np.ndarray:
        """Each file's summaries end to end [files, frames x width], from `pixels` [files, frames, 3, size, size]."""
        output = self.model(torch.as_tensor(pixels).flatten(0, 1).to(self.model.dtype))
        summaries = output.pooler_output if hasattr(self.model, "head") else output.last_hidden_state[:, 0]
        return summaries.float().reshape(len(pixels), -1).numpy()
