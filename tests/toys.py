"""Drawn data and tiny random encoders of real classes, and the pipeline's stages without Ray."""

import re
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import transformers
from safetensors.torch import save_file

from vqa_ray.datasets.shapes import COLOURS, SHAPES, SIDES, draw_clips, draw_images
from vqa_ray.features.dataset import Dataset
from vqa_ray.features.shards import decode_shard, encode_shard, shards_of
from vqa_ray.features.store import stores_of
from vqa_ray.features.stream import pin_streams
from vqa_ray.features.table import map_features
from vqa_ray.recipes import load_job
from vqa_ray.tasks import task_class
from vqa_ray.training.loop import Split

TINY = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
SETTINGS = [
    *("features.size=32", "features.grid=2", "data.val_share=0.25", "precision=float32"),
    *("model.width=32", "model.feed_forward=64", "model.dropout=0", "model.feature_dropout=0"),
    *(
        "train.weight_decay=0.2",
        "train.batch_size=16",
        "train.learning_rate=0.005",
        "train.epochs=8",
        "train.patience=8",
    ),
]


@dataclass(frozen=True)
class Toys:
    root: Path

    @classmethod
    def build(cls, root):
        draw_clips(root / "caption", 72)
        draw_images(root / "vqa", 96)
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
        return cls(root)

    def overrides(self, task, data=None):
        data = data or self.root / task
        own = {
            "caption": ["data.format=msrvtt", "features.frames=2"],
            "vqa": ["data.format=daquar", f"question.encoder={self.root / 'bert'}"],
        }
        paths = [f"data.annotations={data}", f"data.media={data}", f"features.encoder={self.root / 'vit'}"]
        return [*SETTINGS, *paths, *own[task]]

    def job(self, task, *overrides, data=None):
        return load_job(task, [*self.overrides(task, data), *overrides])


def encode_here(dataset, streams, workspace):
    for column, store in stores_of(streams, workspace).items():
        examples, stored = dataset.examples, store.locate()
        pairs = zip(examples[f"{column}_key"], examples["path" if column == "media" else column], strict=True)
        if missing := {key.as_py(): source.as_py() for key, source in pairs if key.as_py() not in stored}:
            shard = decode_shard(*shards_of(missing, len(missing)), store.stream)
            encode_shard(shard, store.stream.encoder(False, "float32"), store)
    return dataset


def prepare(job, workspace):
    """The data set, the fitted task, and the training and validation splits."""
    streams = pin_streams(job)
    dataset = encode_here(Dataset.read(job, workspace), streams, workspace)
    splits = []
    for examples in dataset.split("train"), dataset.split("val"):
        with TemporaryDirectory() as folder:
            splits.append(Split(examples, map_features(examples, stores_of(streams, workspace), Path(folder))))
    return dataset, task_class(job).fit(job, splits[0].examples), *splits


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
