"""Our captioner, rebuilt from `nn.TransformerDecoder` on padded batches: the peer, and the tests' reference."""

from copy import deepcopy

import pyarrow as pa
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from vqa_ray.tasks.caption.model import Captioner
from vqa_ray.tasks.caption.settings import CaptionSettings
from vqa_ray.tasks.caption.task import CaptionTask
from vqa_ray.tasks.caption.vocabulary import END, START, encode

IGNORED = -100


class PaddedCaptioner(nn.Module):
    def __init__(self, model: Captioner, settings: CaptionSettings) -> None:
        super().__init__()
        self.smoothing = settings.label_smoothing
        self.ends = deepcopy(model)  # The embeddings and the output layer are the same code.
        self.ends.layers = nn.ModuleList()
        layer = nn.TransformerDecoderLayer(
            settings.width,
            settings.heads,
            settings.feed_forward,
            settings.dropout,
            "gelu",
            batch_first=True,
            norm_first=settings.norm == "pre",
        )
        # Dropout only where ours has it, so that the peer does no extra work.
        layer.self_attn.dropout = layer.multihead_attn.dropout = layer.dropout.p = 0.0
        self.decoder = nn.TransformerDecoder(layer, settings.layers)
        self.load_state_dict(renamed(model.state_dict(), settings.layers))

    def forward(self, features: Tensor, words: Tensor) -> Tensor:
        """Logits [captions, length, vocabulary] for padded `words`, with a copy of `features` for each caption."""
        (count, length), device = words.shape, words.device
        context = self.ends.read(features)
        hidden = self.ends.dropout(
            self.ends.embed(words, torch.arange(length, device=device).expand_as(words), context)
        )
        mask = nn.Transformer.generate_square_subsequent_mask(length, device)
        hidden = self.decoder(hidden, context.tokens, mask, tgt_is_causal=True)
        return self.ends.logits(hidden, torch.arange(count, device=device)[:, None], context)

    def loss(self, features: Tensor, captions: list[Tensor]) -> Tensor:
        """The mean over the real tokens of `captions`, each of which holds its start and end tokens."""
        words = pad_sequence([caption[:-1] for caption in captions], batch_first=True)
        targets = pad_sequence([caption[1:] for caption in captions], batch_first=True, padding_value=IGNORED)
        logits = self(features, words.to(features.device)).flatten(0, 1)
        return cross_entropy(logits, targets.flatten().to(features.device), label_smoothing=self.smoothing)


def captions_of(task: CaptionTask, examples: pa.Table) -> list[Tensor]:
    texts = examples["references"].combine_chunks().flatten().to_pylist()
    return [torch.tensor([START, *ids, END][: task.job.model.max_tokens + 2]) for ids in encode(task.tokenizer, texts)]


def renamed(ours: dict[str, Tensor], layers: int) -> dict[str, Tensor]:
    """Our weights, or their gradients, under `PaddedCaptioner`'s names."""
    names = {
        "self_attn.in_proj_": ["self_qkv"],
        "self_attn.out_proj.": ["self_out"],
        "multihead_attn.in_proj_": ["cross_query", "cross_kv"],
        "multihead_attn.out_proj.": ["cross_out"],
        "norm1.": ["self_norm"],
        "norm2.": ["cross_norm"],
        "norm3.": ["feed_norm"],
        "linear1.": ["feed_forward.0"],
        "linear2.": ["feed_forward.2"],
    }
    theirs = {f"ends.{name}": weight for name, weight in ours.items() if not name.startswith("layers.")}
    for layer in range(layers):
        for name, parts in names.items():
            for kind in "weight", "bias":
                pieces = [ours[f"layers.{layer}.{part}.{kind}"] for part in parts]
                theirs[f"decoder.layers.{layer}.{name}{kind}"] = torch.cat(pieces)
    return theirs
