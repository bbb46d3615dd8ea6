"""The layers that the models of captions and questions share."""

import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm, scaled_dot_product_attention

from vqa_ray.config import Transformer
from vqa_ray.devices import has_onednn
from vqa_ray.tasks.packing import Packing, Rows

KeyValues = tuple[Tensor, Tensor]

LARGE_MATRIX = 2**17


def linear(values: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Predicting on a CPU goes through oneDNN: for a few rows, MKL's float32 kernels can take three times as long."""
    predicts = not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))
    if predicts and weight.numel() >= LARGE_MATRIX and has_onednn(weight.device):
        return torch.ops.mkldnn._linear_pointwise(values, weight, bias, "none", [], "")
    return nn.functional.linear(values, weight, bias)


class Linear(nn.Linear):
    def forward(self, values: Tensor) -> Tensor:
        return linear(values, self.weight, self.bias)


class Dropout(nn.Dropout):
    """On the CPU, four masks from each 64-bit draw: torch draws for every value, on one thread."""

    def forward(self, values: Tensor) -> Tensor:
        if values.is_cuda or not self.training or not self.p:
            return super().forward(values)
        bits = torch.empty(-(-values.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        kept = bits.view(torch.int16)[: values.numel()].view(values.shape) >= int(self.p * 2**16) - 2**15
        return values * kept / (1 - self.p)


class BatchNorm(nn.BatchNorm1d):
    """A worker's share of a batch can be one sample, which has no variance: then it uses the running one."""

    def forward(self, values: Tensor) -> Tensor:
        if len(values) > 1:
            return super().forward(values)
        return batch_norm(values, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)


class Memory(nn.Module):
    """Frozen features, brought to the model's width and told their place in the frame and the clip."""

    def __init__(self, settings: Transformer, tokens: int, feature_width: int) -> None:
        super().__init__()
        self.dropout = Dropout(settings.feature_dropout)
        self.norm = nn.LayerNorm(feature_width, elementwise_affine=False)
        self.project = Linear(feature_width, settings.width) if feature_width != settings.width else nn.Identity()
        self.positions = nn.Parameter(0.02 * torch.randn(tokens, settings.width))

    def forward(self, features: Tensor) -> Tensor:
        """[files, tokens, width] from float16 `features` [files, tokens, feature width]."""
        return self.content(features) + self.positions

    def content(self, features: Tensor) -> Tensor:
        return self.project(self.dropout(self.norm(features.float())))


class Layer(nn.Module):
    """Self-attention, attention to the media, and a feed-forward block."""

    def __init__(self, settings: Transformer) -> None:
        super().__init__()
        width = settings.width
        self.heads = settings.heads
        self.post_norm = settings.norm == "post"
        self.self_norm = nn.LayerNorm(width)
        self.self_qkv = Linear(width, 3 * width)
        self.self_out = Linear(width, width)
        self.cross_norm = nn.LayerNorm(width)
        self.cross_query = Linear(width, width)
        self.cross_kv = Linear(width, 2 * width)
        self.cross_out = Linear(width, width)
        self.feed_norm = nn.LayerNorm(width)
        self.feed_forward = nn.Sequential(
            Linear(width, settings.feed_forward),
            nn.GELU(),
            Linear(settings.feed_forward, width),
        )
        self.dropout = Dropout(settings.dropout)

    def project_memory(self, memory: Tensor, positions: Tensor | None = None) -> KeyValues:
        """Keys and values [files, heads, tokens, head width] for `memory` [files, tokens, width] + `positions`."""
        # Once for each file, not for each of its texts: this would otherwise be most of the step.
        projected = self.cross_kv(memory)
        if positions is not None:
            projected += nn.functional.linear(positions, self.cross_kv.weight)
        keys, values = projected.chunk(2, -1)
        return self._heads(keys).contiguous(), self._heads(values).contiguous()

    def forward(self, tokens: Tensor, packing: Packing, visible: Tensor, memory: KeyValues | Tensor) -> Tensor:
        """The next hidden state of packed `tokens` [tokens, width]."""
        return self.read_media(self.read_text(tokens, packing.by_fit, visible), packing.by_media, memory)

    def read_text(self, tokens: Tensor, by_fit: Rows, visible: Tensor) -> Tensor:
        qkv = by_fit.spread(self.self_qkv(self._enter(self.self_norm, tokens)))
        queries, keys, values = map(self._heads, qkv.chunk(3, -1))
        attended = by_fit.pack(attend(queries, keys, values, visible))
        return self._leave(self.self_norm, tokens, self.self_out(attended))

    def step(
        self, token: Tensor, by_media: Rows, past: KeyValues | None, memory: KeyValues | Tensor
    ) -> tuple[Tensor, KeyValues]:
        """The next hidden state of each text's newest `token` [texts, width], and the grown cache."""
        query, keys, values = map(self._heads, self.self_qkv(self._enter(self.self_norm, token))[:, None].chunk(3, -1))
        if past:
            keys, values = torch.cat([past[0], keys], 2), torch.cat([past[1], values], 2)
        token = self._leave(self.self_norm, token, self.self_out(attend(query, keys, values)[:, 0]))
        return self.read_media(token, by_media, memory), (keys, values)

    def read_media(self, tokens: Tensor, by_media: Rows, memory: KeyValues | Tensor) -> Tensor:
        queries = self._queries(tokens, by_media)
        attended = self._attend_unprojected(queries, memory) if isinstance(memory, Tensor) else attend(queries, *memory)
        tokens = self._leave(self.cross_norm, tokens, self.cross_out(by_media.pack(attended)))
        return self._leave(self.feed_norm, tokens, self.feed_forward(self._enter(self.feed_norm, tokens)))

    def attention(self, tokens: Tensor, by_media: Rows, memory: KeyValues) -> Tensor:
        """The weights [tokens, media tokens] that `read_media` uses, averaged over the heads."""
        queries = self._queries(tokens, by_media)
        return by_media.pack(((queries * queries.shape[-1] ** -0.5) @ memory[0].mT).softmax(-1).mean(1))

    def _queries(self, tokens: Tensor, by_media: Rows) -> Tensor:
        return self._heads(by_media.spread(self.cross_query(self._enter(self.cross_norm, tokens))))

    def _attend_unprojected(self, queries: Tensor, memory: Tensor) -> Tensor:
        """As `attend` to the projection of `memory`, but projects the queries and results, of which there are fewer."""
        to_keys, to_values = self.cross_kv.weight.view(2, self.heads, queries.shape[-1], -1)
        # The keys' bias would raise all of a query's scores alike.
        wide = torch.einsum("fhqd,hdw->fhqw", queries * queries.shape[-1] ** -0.5, to_keys).flatten(1, 2)
        mixed = ((wide @ memory.mT).softmax(-1) @ memory).unflatten(1, (self.heads, -1))
        return torch.einsum("fhqw,hdw->fqhd", mixed, to_values).flatten(2) + self.cross_kv.bias.chunk(2)[1]

    def _enter(self, norm: nn.Module, tokens: Tensor) -> Tensor:
        return tokens if self.post_norm else norm(tokens)

    def _leave(self, norm: nn.Module, tokens: Tensor, update: Tensor) -> Tensor:
        tokens = tokens + self.dropout(update)
        return norm(tokens) if self.post_norm else tokens

    def _heads(self, rows: Tensor) -> Tensor:
        return rows.unflatten(2, (self.heads, -1)).transpose(1, 2)


def attend(queries: Tensor, keys: Tensor, values: Tensor, visible: Tensor | None = None) -> Tensor:
    """[rows, queries, width] from `queries`, `keys` and `values` [rows, heads, tokens, head width]."""
    if queries.is_cuda:
        heads = scaled_dot_product_attention(queries, keys, values, visible)
    else:  # On rows this short, the CPU's fused kernel is 2 to 5 times slower in bf16.
        scores = (queries * queries.shape[-1] ** -0.5) @ keys.mT
        heads = (scores if visible is None else scores.where(visible, -torch.inf)).softmax(-1) @ values
    return heads.transpose(1, 2).flatten(2)
