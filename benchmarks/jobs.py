"""Jobs, encoders and captions for the benchmarks."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from vqa_ray.config import Job
from vqa_ray.datasets import read_examples
from vqa_ray.features.table import FeatureTable
from vqa_ray.recipes import load_job

WORDS, CLIPS, CAPTIONS = 10_000, 3000, 20


def job_of(name: str, *overrides: str) -> Job:
    """For a benchmark that brings its own examples."""
    return load_job(name, ["data.format=msrvtt", "data.annotations=.", "data.media=.", *overrides])


def captioned(annotations: Path | None) -> pa.Table:
    """Real examples, or else random ones: about as long as MSR-VTT's, but they seldom begin alike."""
    if annotations:
        return read_examples(job_of("caption", f"data.annotations={annotations}").data)
    rng, shares = np.random.default_rng(0), 1 / np.arange(1, WORDS + 1)
    lengths = rng.lognormal(2.14, 0.41, CLIPS * CAPTIONS).round().astype(int)
    words = np.split(rng.choice(WORDS, lengths.sum(), p=shares / shares.sum()), lengths.cumsum()[:-1])
    captions = [" ".join(f"w{word}" for word in caption) for caption in words]
    return pa.table({"references": [captions[start::CLIPS] for start in range(CLIPS)]})


def random_features(count: int, tokens: int, width: int) -> FeatureTable:
    """A clip's tokens have a part in common, so that a model can tell clips apart."""
    rng = np.random.default_rng(0)
    clips = rng.standard_normal((count, 1, width), np.float32) + rng.standard_normal((count, tokens, width), np.float32)
    return FeatureTable.of(list(clips.astype(np.float16)))


def cosine(ours: ArrayLike, theirs: ArrayLike) -> float:
    """The mean, over vectors along the last axis."""
    ours, theirs = np.float32(ours), np.float32(theirs)
    return float(np.mean((ours * theirs).sum(-1) / np.linalg.norm(ours, axis=-1) / np.linalg.norm(theirs, axis=-1)))


def coco_data(paths: Sequence[Path], annotations: Path) -> list[str]:
    """Writes `annotations` with a caption for each of these files of one folder, and gives the overrides."""
    images = [{"id": number, "file_name": path.name} for number, path in enumerate(paths)]
    captions = [{"image_id": n, "caption": f"a picture of thing{n % 50} and thing{n % 7}"} for n in range(len(paths))]
    annotations.write_text(json.dumps({"images": images, "annotations": captions}))
    return ["data.format=coco", f"data.annotations={annotations}", f"data.media={paths[0].parent}"]


def light_encoder(folder: Path, size: int = 224, patch: int = 32) -> str:
    """One narrow layer, which costs a CPU about what a real encoder on a GPU does."""
    import transformers

    if not folder.exists():
        sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 32}
        transformers.set_seed(0)
        config = transformers.ViTConfig(image_size=size, patch_size=patch, **sizes)
        transformers.ViTModel(config).save_pretrained(folder)
        transformers.ViTImageProcessor(resample=3).save_pretrained(folder)
    return str(folder.resolve())


def run(*command: object, **options: Any) -> str:
    """What Python prints, given these arguments."""
    done = subprocess.run([sys.executable, *map(str, command)], capture_output=True, text=True, **options)
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout
