"""Recurrent and Transformer models of sequences."""

import torch
from torch import Tensor
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from graphnn.graph import Graph
from graphnn.models.base import Model
from graphnn.nn import GRU, LSTM, RNN, Linear, TransformerEncoder, TransformerEncoderLayer

_CELLS = {"rnn": RNN, "gru": GRU, "lstm": LSTM}


def _embedding(in_features: int, width: int, takes_tokens: bool) -> torch.nn.Module:
    return torch.nn.Embedding(in_features, width) if takes_tokens else Linear(in_features, width)


def _padding(lengths: Tensor | None, h: Tensor) -> Tensor | None:
    """[B, L]: True past the end of each sequence."""
    if lengths is None:
        return None
    lengths = torch.as_tensor(lengths, device=h.device)
    if lengths.shape != h.shape[:1] or ((lengths < 1) | (lengths > h.shape[1])).any():
        raise ValueError(f"lengths must be {h.shape[0]} numbers from 1 to {h.shape[1]}")
    return torch.arange(h.shape[1], device=h.device) >= lengths.unsqueeze(1)


class RecurrentModel(Model):
    """An embedding, a recurrent stack of "rnn", "gru" or "lstm" cells, and a linear head.

    Args:
        takes_tokens: whether the input is ids below `in_features`, instead of vectors.
        per_step: whether every step gets an output, instead of the final state alone.

    Shapes: x [B, L, in_features] or ids [B, L]; lengths [B] -> [B, out_features] or
    [B, L, out_features]. With a `graph` such as a batch of trees, x has a row for each node, and
    the result one for each root or node.
    """

    def __init__(
        self, in_features: int, hidden_features: int, out_features: int, num_layers: int = 1,
        cell: str = "lstm", bidirectional: bool = False, dropout: float = 0.0,
        takes_tokens: bool = False, per_step: bool = False,
    ) -> None:  # fmt: skip
        super().__init__()
        if cell not in _CELLS:
            raise ValueError(f"cell must be one of {list(_CELLS)}, not {cell!r}")
        self.per_step, self.directions = per_step, 1 + bidirectional
        self.embed = _embedding(in_features, hidden_features, takes_tokens)
        self.rnn = _CELLS[cell](
            hidden_features, hidden_features, num_layers, batch_first=True,
            dropout=dropout if num_layers > 1 else 0.0, bidirectional=bidirectional,
        )  # fmt: skip
        self.dropout = torch.nn.Dropout(dropout)
        self.head = Linear(hidden_features * self.directions, out_features)

    def forward(
        self, x: Tensor, lengths: Tensor | None = None, graph: Graph | None = None
    ) -> Tensor:
        h = self.embed(x)
        padding = _padding(lengths, h)
        if padding is None:
            steps, final = self.rnn(h, graph=graph)
        else:
            packed = pack_padded_sequence(h, (~padding).sum(1).cpu(), True, enforce_sorted=False)
            steps, final = self.rnn(packed, graph=graph)
            steps = pad_packed_sequence(steps, True, total_length=h.shape[1])[0]
        last = (final[0] if isinstance(final, tuple) else final)[-self.directions :]
        return self.head(self.dropout(steps if self.per_step else torch.cat(last.unbind(), -1)))


class TransformerModel(Model):
    """An embedding with sinusoidal positions, pre-norm encoder layers, and a linear head.

    Arguments and shapes are as for `RecurrentModel`, but one output is from the mean over the
    steps, and a `graph` joins the steps within each sequence. If `causal`, no step sees a later
    one, as in a language model.
    """

    def __init__(
        self, in_features: int, hidden_features: int, out_features: int, num_layers: int = 2,
        heads: int = 4, causal: bool = False, dropout: float = 0.0,
        takes_tokens: bool = False, per_step: bool = False,
    ) -> None:  # fmt: skip
        super().__init__()
        self.causal, self.per_step = causal, per_step
        self.embed = _embedding(in_features, hidden_features, takes_tokens)
        layers = [
            TransformerEncoderLayer(
                hidden_features, heads, 4 * hidden_features, dropout, "gelu",
                batch_first=True, norm_first=True,
            )
            for _ in range(num_layers)
        ]  # fmt: skip
        self.encoder = TransformerEncoder(layers[0], 1, torch.nn.LayerNorm(hidden_features), False)
        # torch would start every layer from a copy of the same weights.
        self.encoder.layers, self.encoder.num_layers = torch.nn.ModuleList(layers), num_layers
        self.head = Linear(hidden_features, out_features)

    def forward(
        self, x: Tensor, lengths: Tensor | None = None, graph: Graph | None = None
    ) -> Tensor:
        h = self.embed(x)
        padding = _padding(lengths, h)
        h = self.encoder(h + _positions(h), None, padding, self.causal, graph)
        if self.per_step:
            return self.head(h)
        if padding is None:
            return self.head(h.mean(-2))
        is_real = ~padding.unsqueeze(2)
        return self.head(torch.where(is_real, h, 0.0).sum(1) / is_real.sum(1))


def _positions(h: Tensor) -> Tensor:
    """[L, C]: sin and cos of step / 10000^(2 k / C), in turn."""
    steps, channels = (torch.arange(size, device=h.device) for size in h.shape[-2:])
    angles = steps.unsqueeze(1) * 1e4 ** (-(channels // 2 * 2) / h.shape[-1])
    return torch.where(channels % 2 == 0, angles.sin(), angles.cos()).to(h.dtype)
