"""Drawn data and tiny random encoders of real classes, and the pipeline's stages without Ray."""

import re
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest.mock import patch
from uuid import uuid4

import torch
import transformers
from safetensors.torch import save_file

from tests.layouts import write_abstract_scenes, write_coco, write_gqa
from vqa_ray.datasets.shapes import COLOURS, SHAPES, SIDES, draw_clips, draw_images
from vqa_ray.features.dataset import Dataset
from vqa_ray.features.store import stores_of
from vqa_ray.features.stream import pin_streams
from vqa_ray.features.table import map_features
from vqa_ray.pipeline.extract import extract
from vqa_ray.pipeline.fit import fit_task
from vqa_ray.recipes import load_job
from vqa_ray.training.bundle import Bundle
from vqa_ray.training.loop import Split, fit

TINY = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
FEATURES = "features.size=32", "features.grid=2", "data.val_share=0.25", "precision=float32"
SETTINGS = [
    *FEATURES,
    *("model.width=32", "model.dropout=0"),
    *(
        "train.weight_decay=0.2",
        "train.batch_size=16",
        "train.learning_rate=0.005",
        "train.epochs=8",
        "train.patience=8",
    ),
]
TRANSFORMER = "model.feed_forward=64", "model.feature_dropout=0"


@dataclass(frozen=True)
class Toys:
    root: Path

    @classmethod
    def build(cls, root):
        draw_clips(root / "caption", 72)
        draw_images(root / "vqa", 96)
        write_abstract_scenes(root / "vqa", root / "scenes")
        write_gqa(root / "vqa", root / "gqa")
        write_coco(root / "vqa", root / "coco")
        torch.manual_seed(0)
        config = transformers.ViTConfig(image_size=32, patch_size=8, **TINY)
        transformers.ViTModel(config, add_pooling_layer=False).save_pretrained(root / "vit")
        transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(root / "vit")
        words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "what", "shape", "colour", *COLOURS, *SHAPES, *SIDES]
        transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **TINY)).save_pretrained(root / "bert")
        tokenizer = transformers.BertTokenizer({word: index for index, word in enumerate(words)})
        tokenizer.save_pretrained(root / "bert")
        text = {"vocab_size": len(words), "max_position_embeddings": 12, "bos_token_id": 2, "eos_token_id": 3, **TINY}
        towers = transformers.SiglipConfig(text_config=text, vision_config={"image_size": 32, "patch_size": 8, **TINY})
        for part in transformers.SiglipModel(towers), transformers.SiglipImageProcessor(), tokenizer:
            part.save_pretrained(root / "siglip")
        text |= {"max_position_embeddings": 40, "encoder_hidden_size": 32, "sep_token_id": 3}
        blip = transformers.BlipConfig(text_config=text, vision_config={"image_size": 48, "patch_size": 8, **TINY})
        for part in transformers.BlipForConditionalGeneration(blip), transformers.BlipImageProcessor(), tokenizer:
            part.save_pretrained(root / "blip")
        save_detector(root / "detr", "detr")
        return cls(root)

    def data(self, name, folder=None):
        folder = folder or self.root / name
        formats = {"caption": "msrvtt", "vqa": "daquar", "scenes": "vqa", "gqa": "gqa", "coco": "coco"}
        media = self.root / "vqa" if name in ("gqa", "coco") else folder
        return [f"data.format={formats[name]}", f"data.annotations={folder}", f"data.media={media}"]

    def overrides(self, task, data=None):
        if task.startswith("tags"):
            encoders = f"features.encoder={self.root / 'vit'}", f"words.encoder={self.root / 'bert'}"
            return [*FEATURES, *encoders, *self.data("coco", data), "features.frames=1"]
        question = f"question.encoder={self.root / 'bert'}"
        lstm = [*self.data("vqa", data), "model.lstm_width=16", "words.width=8"]
        objects = [f"objects.encoder={self.root / 'detr'}", "objects.size=64", "objects.threshold=0.3"]
        own = {
            "caption": [*self.data("caption", data), *TRANSFORMER, "features.frames=2"],
            "vqa": [*self.data("vqa", data), *TRANSFORMER, question, "model.members=2"],
            "vqa-resnet-lstm": lstm,
            "vqa-vgg-lstm": lstm,
            "vqa-multiple-choice": [*self.data("scenes", data), *objects, question, "model.width=256"],
        }
        return [*SETTINGS, f"features.encoder={self.root / 'vit'}", *own[task]]

    def image(self, number):
        return (self.root / "vqa" / "images" / f"image{number}.jpg").read_bytes()

    def clip(self, number):
        return (self.root / "caption" / "videos" / f"video{number}.mp4").read_bytes()

    def job(self, task, *overrides, data=None):
        return load_job(task, [*self.overrides(task, data), *overrides])


@contextmanager
def without_ray():
    """A cluster with which `extract` encodes in this process."""
    with patch("vqa_ray.pipeline.extract._is_sooner_here", return_value=True):
        yield SimpleNamespace(device="cpu", own_cpus=2, spread=None, check_workers=lambda _: None)


def prepare(job, workspace):
    """The data set, the fitted task, and the training and validation splits."""
    streams = pin_streams(job, workspace)
    with without_ray() as cluster:
        dataset, _ = extract(Dataset.read(job, workspace), streams, workspace, cluster, job)
        task, train, _ = fit_task(job, dataset.split("train"), streams, workspace, cluster)
    splits = (
        Split(examples, map_features(examples, stores_of(streams, workspace)))
        for examples in (train, dataset.split("val"))
    )
    return dataset, task, *splits


def register(job, workspace):
    """Trains a version in this process, and gives its name."""
    from vqa_ray.tracking.runs import open_run  # The GPU's tests need no MLflow.

    dataset, task, train, val = prepare(job, workspace)
    state = fit(job, task, train, val, torch.device("cpu"), lambda state: None)
    with open_run(workspace, job, uuid4().hex, {}) as run, TemporaryDirectory() as folder:
        Bundle(job, task, state.average, state.shapes, pin_streams(job, workspace), dataset.media).save(Path(folder))
        return str(run.register(Path(folder), {}))


def save_detector(folder, family):
    torch.manual_seed(0)
    labels = {"id2label": dict(enumerate(["N/A", "person", "bus", "pony"]))}
    if family == "yolos":
        config = transformers.YolosConfig(image_size=[64, 64], num_detection_tokens=6, **TINY, **labels)
    else:
        backbone = transformers.ResNetConfig(
            embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_features=["stage4"]
        )
        sizes = {f"{part}_{key}": n for part in ("encoder", "decoder") for key, n in (("layers", 1), ("ffn_dim", 32))}
        config = transformers.AutoConfig.for_model(
            family, backbone_config=backbone, d_model=32, num_queries=6, **sizes, **labels
        )
    model = transformers.AutoModelForObjectDetection.from_config(config).eval()
    for weight in model.parameters():  # As initialised, it finds the same in every picture.
        weight.data += 0.2 * torch.randn_like(weight)
    processor = getattr(transformers, f"{type(config).__name__.removesuffix('Config')}ImageProcessor")()
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor


def videomae_checkpoint(folder, fine_tuned=True):
    """Saves one under the published names for its weights, and gives its bare model."""
    torch.manual_seed(0)
    config = transformers.VideoMAEConfig(**TINY | {"num_hidden_layers": 3}, use_mean_pooling=fine_tuned)
    model = (transformers.VideoMAEForVideoClassification if fine_tuned else transformers.VideoMAEForPreTraining)(config)
    for weight in model.parameters():  # Biases start at zero, which would hide one that is dropped.
        weight.data += 0.1 * torch.randn_like(weight) * (weight.ndim < 3)
    config.save_pretrained(folder)
    transformers.VideoMAEImageProcessor(image_mean=[0.485, 0.456, 0.406], image_std=[0.2, 0.3, 0.4]).save_pretrained(
        folder
    )
    weights = {re.sub(r"\.(q|v)(?:uery|alue)\.bias", r".\1_bias", name): w for name, w in model.state_dict().items()}
    assert "videomae.encoder.layer.0.attention.attention.q_bias" in weights
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return model.videomae.eval()
