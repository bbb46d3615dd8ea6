"""VideoMAE-base with random weights, from decoded frames: ours beside transformers' processor and autocast model."""

from argparse import Namespace
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers

from benchmarks.jobs import cosine, job_of
from benchmarks.timing import Work, check, race, report
from vqa_ray.config import Precision
from vqa_ray.devices import keep_freed_memory, local_device, uses_bf16
from vqa_ray.encoders import Encoder
from vqa_ray.encoders.compiling import compile_layers
from vqa_ray.encoders.weights import pin
from vqa_ray.features.stream import Stream

DEVICE = local_device(gpu=True)
CLIPS, SHARD, BATCH = (256, 32, 16) if DEVICE.type == "cuda" else (2, 2, 1)
PERIOD = 16


def random_videomae(folder: Path) -> Path:
    if not (folder := folder / "videomae").exists():
        transformers.VideoMAEModel(transformers.VideoMAEConfig()).save_pretrained(folder)
        transformers.VideoMAEImageProcessor().save_pretrained(folder)
    return folder


def clips() -> np.ndarray:
    return np.random.default_rng(0).integers(256, size=(CLIPS, 16, 224, 224, 3), dtype=np.uint8)


def our_encoder(folder: Path, precision: Precision = "auto") -> tuple[Stream, Encoder]:
    keep_freed_memory()
    stream = Stream(job_of("caption-videomae").features, pin(str(folder)))
    return stream, stream.encoder(True, precision)


def ours(folder: Path, compiled: bool) -> Work:
    encoder, inputs = our_encoder(folder)[1], [clip.tobytes() for clip in clips()]
    if compiled:
        compile_layers(encoder.model)
    return lambda: [tokens for start in range(0, CLIPS, SHARD) for tokens in encoder(inputs[start : start + SHARD])]


class TransformersEncoder:
    def __init__(self, folder: Path, bf16: bool) -> None:
        self.model = transformers.VideoMAEModel.from_pretrained(folder).to(DEVICE).eval()
        self.processor, self.bf16 = transformers.AutoImageProcessor.from_pretrained(folder), bf16

    @torch.inference_mode()
    def __call__(self, batch: list[np.ndarray]) -> np.ndarray:
        inputs = self.processor([list(clip) for clip in batch], return_tensors="pt").to(DEVICE)
        with torch.autocast(DEVICE.type, torch.bfloat16, self.bf16):
            return self.model(**inputs).last_hidden_state[:, ::PERIOD].half().cpu().numpy()


def theirs(folder: Path) -> Work:
    encoder, batches = TransformersEncoder(folder, uses_bf16(DEVICE, "auto")), np.split(clips(), CLIPS // BATCH)
    return lambda: [tokens for batch in batches for tokens in encoder(batch)]


def measure(options: Namespace) -> None:
    folder = random_videomae(options.folder)
    sides = {"theirs": partial(theirs, folder), DEVICE.type: partial(ours, folder, False)}
    sides |= {"cuda, compiled": partial(ours, folder, True)} if DEVICE.type == "cuda" else {}
    laps = race(sides, CLIPS, options.rounds)
    peer = laps.pop("theirs")
    for name, own in laps.items():
        check((alike := cosine(own.output, peer.output)) > 0.999, f"a cosine of {alike:.4f}")
        report(f"VideoMAE-base, {name}", "clips/s", own, "transformers", peer)
