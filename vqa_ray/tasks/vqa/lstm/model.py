"""An LSTM's summary of the question, fused with a CNN's of the image."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from vqa_ray.devices import sent
from vqa_ray.features.inputs import Indices
from vqa_ray.tasks.layers import BatchNorm, Dropout
from vqa_ray.tasks.vqa.lstm.recurrence import last_states
from vqa_ray.tasks.vqa.settings import LstmSettings

ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh}


class Embedding(nn.Module):
    """The first words' vectors are learnt, and the others' are the `frozen` ones [words, width]."""

    def __init__(self, words: int, frozen: Tensor) -> None:
        super().__init__()
        scale = float(frozen.float().std()) if len(frozen) else 1.0
        self.learnt = nn.Parameter(scale * torch.randn(words - len(frozen), frozen.shape[1]))
        self.frozen = nn.Buffer(frozen, persistent=False)

    def forward(self, words: Tensor) -> Tensor:
        learnt = len(self.learnt)
        if not len(self.frozen):
            return torch.embedding(self.learnt, words)
        frozen = torch.embedding(self.frozen, (words - learnt).clamp(min=0))
        return torch.embedding(self.learnt, words.clamp(max=learnt - 1)).where(words[:, None] < learnt, frozen)


class CnnLstm(nn.Module):
    def __init__(self, settings: LstmSettings, embedding: Embedding, image_width: int, answers: int) -> None:
        super().__init__()
        self.settings = settings
        self.embedding = embedding
        self.lstm = nn.LSTM(embedding.learnt.shape[1], settings.lstm_width, settings.lstm_layers)
        width, activation = settings.width, ACTIVATIONS[settings.activation]

        def branch(inputs: int) -> nn.Module:
            norm = nn.Identity() if settings.fusion == "concat" else BatchNorm(width)
            if settings.fusion == "product":
                # Around zero, a product holds nothing of either branch by itself, not even the kind of question.
                nn.init.ones_(norm.get_parameter("bias"))
            return nn.Sequential(nn.Linear(inputs, width), activation(), norm)

        self.image = branch(image_width)
        self.question = branch(settings.lstm_width * (2 * settings.lstm_layers if settings.summary == "states" else 1))
        fused, hidden = width if settings.fusion == "product" else 2 * width, list[nn.Module]()
        for _ in range(settings.hidden_layers):
            hidden += [nn.Linear(fused, width), activation()]
            fused = width
        self.head = nn.Sequential(*hidden, Dropout(settings.dropout), nn.Linear(fused, answers))

    def forward(self, images: Tensor, words: Indices, lengths: Indices) -> Tensor:
        """Log-probabilities [questions, answers] from `images` [questions, width], and their `words` end to end."""
        # Word by word, with the longest questions first, so that the LSTM never runs through padding.
        order = np.argsort(-lengths, kind="stable")
        steps, ranks = np.nonzero(np.arange(lengths.max())[:, None] < lengths[order])
        words, sizes = words[(lengths.cumsum() - lengths)[order[ranks]] + steps], np.bincount(steps)
        if images.is_cuda:
            ids, longest_first = sent((torch.from_numpy(words), torch.from_numpy(order)), images.device)
            packed = PackedSequence(self.embedding(ids), torch.from_numpy(sizes), longest_first)
            return self.answer(images, *self.lstm(packed)[1])
        distinct, places = map(torch.from_numpy, np.unique(words, return_inverse=True))
        lasts = torch.from_numpy((sizes.cumsum() - sizes)[lengths - 1] + np.argsort(order))
        return self.answer(images, *last_states(self.lstm, self.embedding(distinct), places, sizes.tolist(), lasts))

    def answer(self, images: Tensor, hidden: Sequence[Tensor], cells: Sequence[Tensor]) -> Tensor:
        """From each layer's states [questions, width] after each question's last word."""
        summary = hidden[-1] if self.settings.summary == "output" else torch.cat([*hidden, *cells], 1)
        image, question = self.image(images.float()), self.question(summary)
        fused = image * question if self.settings.fusion == "product" else torch.cat([image, question], 1)
        return self.head(fused).log_softmax(1, torch.float32)
