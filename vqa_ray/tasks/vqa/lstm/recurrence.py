"""An LSTM over packed words on the CPU, where torch's own records some thirty small operations for each step."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

aten = torch.ops.aten

# Below this, setting up a step's bf16 product costs more than it saves.
NARROWEST_IN_BF16 = 256


def last_states(
    lstm: nn.LSTM, vectors: Tensor, words: Tensor, sizes: list[int], lasts: Tensor
) -> tuple[list[Tensor], list[Tensor]]:
    """Each layer's hidden state and cell at the places `lasts`.

    `words` are rows of `vectors` [distinct words, width], in the order of a `PackedSequence` of those `sizes`.
    """
    hiddens, cells = list[Tensor](), list[Tensor]()
    for to_gates, recurrent, bias, other_bias in lstm.all_weights:
        gates = linear(vectors, to_gates, bias + other_bias)
        gates = gates if lstm.hidden_size >= NARROWEST_IN_BF16 else gates.float()
        with torch.autocast("cpu", enabled=False):
            vectors, cell = Recurrence.apply(
                gates if cells else gates.index_select(0, words), recurrent.to(gates.dtype), sizes
            )
        hiddens.append(vectors.index_select(0, lasts))
        cells.append(cell.index_select(0, lasts))
    return hiddens, cells


class Recurrence(torch.autograd.Function):
    """From the words' part in the gates [words, 4 x width] to hidden states and cells [words, width]."""

    @staticmethod
    def forward(context: Any, gates: Tensor, weight: Tensor, sizes: list[int]) -> tuple[Tensor, Tensor]:
        width = weight.shape[1]
        # sigmoid(x) is (1 + tanh(x / 2)) / 2, which lets one call serve all four gates.
        scale = torch.tensor([0.5, 0.5, 1, 0.5], dtype=gates.dtype).repeat_interleave(width)
        gates, recurrent, shift = gates * scale, (weight * scale[:, None]).T, 1 - scale
        hiddens, cells, squashed = gates.new_empty(3, len(gates), width)
        hidden = cell = None
        parts = (part.split(sizes) for part in (gates, *gates.chunk(4, 1), hiddens, cells, squashed))
        for size, step, enter, forget, new, output, next_hidden, next_cell, tanh in zip(sizes, *parts, strict=True):
            (step if hidden is None else step.addmm_(hidden[:size], recurrent)).tanh_()
            torch.addcmul(shift, step, scale, out=step)
            torch.mul(enter, new, out=next_cell)
            cell = next_cell if cell is None else next_cell.addcmul_(forget, cell[:size])
            hidden = torch.mul(output, torch.tanh(cell, out=tanh), out=next_hidden)
        context.sizes = sizes
        context.save_for_backward(gates, hiddens, cells, squashed, weight)
        return hiddens, cells

    @staticmethod
    def backward(context: Any, by_hiddens: Tensor, by_cells: Tensor) -> tuple[Tensor, Tensor, None]:
        (gates, hiddens, cells, squashed, weight), sizes = context.saved_tensors, context.sizes
        enter, forget, new, output = gates.chunk(4, 1)
        counts, first = torch.tensor(sizes), sizes[0]
        before = torch.arange(first, len(gates)) - counts[:-1].repeat_interleave(counts[1:])

        # All that does not depend on later steps, for every word at once.
        earlier_cells = torch.cat([torch.zeros_like(cells[:first]), cells.index_select(0, before)])
        slopes = aten.sigmoid_backward(new, enter), aten.sigmoid_backward(earlier_cells, forget)
        by_gates = torch.stack([*slopes, aten.tanh_backward(enter, new), aten.sigmoid_backward(squashed, output)], 1)
        through = aten.tanh_backward(output, squashed)

        later = None
        tensors = by_gates.flatten(1), by_gates[:, :3], by_gates[:, 3], by_hiddens.clone(), by_cells.clone()
        parts = (reversed(part.split(sizes)) for part in (*tensors, through, forget))
        for step, into_cell, into_hidden, by_hidden, by_cell, slope, kept in zip(*parts, strict=True):
            if later:
                by_hidden[: (size := later[0].shape[0])].addmm_(later[0], weight)
                by_cell[:size].addcmul_(*later[1:])
            into_cell.mul_(by_cell.addcmul_(by_hidden, slope).unsqueeze(1))
            into_hidden.mul_(by_hidden)
            later = step, by_cell, kept
        return tensors[0], tensors[0][first:].T @ hiddens.index_select(0, before), None
