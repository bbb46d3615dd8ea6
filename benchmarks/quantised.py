"""SigLIP on decoded photos, on one core: `features.precision=int8` beside float32, and bf16 where the CPU has it."""

from argparse import Namespace
from functools import partial
from pathlib import Path

import torch

from benchmarks.jobs import cosine, job_of
from benchmarks.timing import Work, check, race, record, report
from vqa_ray.devices import keep_freed_memory, uses_bf16
from vqa_ray.encoders import int8
from vqa_ray.encoders.weights import pin
from vqa_ray.features.stream import Stream
from vqa_ray.media.files import media_files, read_media

PHOTOS = 12


def encoding(paths: list[Path], *overrides: str) -> Work:
    torch.set_num_threads(1)
    keep_freed_memory()
    job = job_of("caption", "features.frames=1", *overrides)
    stream = Stream(job.features, pin(job.features.encoder))
    return partial(stream.encoder(False, job.precision), [stream.decode(read_media(path)) for path in paths])


def measure(options: Namespace) -> None:
    if not int8.is_supported(torch.device("cpu")):
        print("int8: this CPU has no VNNI")
        return
    paths = media_files(options.photos)[:PHOTOS]
    # With float32, the rest of the model is as on a CPU that has no bf16.
    for name in ["float32"] + ["bf16"] * uses_bf16(torch.device("cpu"), "auto"):
        floats = partial(encoding, paths, f"precision={'auto' if name == 'bf16' else name}")
        sides = {"int8": partial(floats, "features.precision=int8"), name: floats}
        own, peer = race(sides, len(paths), options.rounds, cores=1).values()
        check((alike := cosine(own.output, peer.output)) > 0.98, f"a cosine of {alike:.3f}")
        report(f"int8 within {name}", "images/s", own, name, peer)
        record(f"int8 within {name}, features", "a mean cosine of {cosine:.4f}", cosine=alike)
