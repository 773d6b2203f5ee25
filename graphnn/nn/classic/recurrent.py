"""Recurrent layers: a cell swept along a chain, a tree or any directed acyclic graph."""

from inspect import cleandoc, getdoc
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from graphnn.graph import Graph, as_graph
from graphnn.graph.levels import Packed
from graphnn.graph.structured import shared
from graphnn.ops.checks import check_rows
from graphnn.ops.following import followed_graph, is_following, past_the_guard
from graphnn.ops.sweeps.recurrence import Stack, sweep_stack


class _Recurrent(torch.nn.RNNBase):
    """Without `graph`, the shapes are torch's. With it, states follow its edges:

    input [N, input_size] or [N, B, input_size] -> output [N, ..., directions * H], whatever
    `batch_first` is. `hx` and the final state are [layers * directions, ends * B, H], where the
    ends are the nodes that no edge leaves, in node order: the roots of trees.

    Every leaf of a tree starts from its root's row of `hx`. The backward direction runs from
    the roots, and its final state is the mean over a root's leaves.
    """

    def forward(
        self, input: Tensor | PackedSequence, hx: Any = None, graph: Graph | Tensor | None = None
    ) -> tuple[Any, Any]:
        if not is_following():
            return self._sweep(input, hx, graph)
        x = input.data if isinstance(input, PackedSequence) else input
        followed = followed_graph(x.device) if graph is None else None
        with past_the_guard():
            if followed is None or not (self.batch_first and x.dim() == 3):
                return self._sweep(input, hx, graph if followed is None else followed)
            out, state = self._sweep(x.transpose(0, 1), hx, followed)
            return out.transpose(0, 1), state

    def _sweep(self, input: Tensor | PackedSequence, hx: Any, graph: Any) -> tuple[Any, Any]:
        self._update_flat_weights()
        is_lstm = self.mode == "LSTM"
        widths = (self.proj_size or self.hidden_size, self.hidden_size)[: 1 + is_lstm]
        stack = Stack(
            self.mode, self._flat_weights, widths, self.bias, self.num_layers,
            self.dropout, self.training, self.bidirectional,
        )  # fmt: skip
        state = None if hx is None else tuple(hx) if is_lstm else (hx,)
        if isinstance(input, PackedSequence):
            if graph is not None:
                raise ValueError(
                    "a PackedSequence is already a graph of chains, and takes no other"
                )
            out, state = self._on_packed(stack, input, state)
        elif graph is not None:
            self._check(input)
            dag = as_graph(graph, input.shape[0])
            check_rows(dag, input, "the input", dag.num_src, "nodes")
            out, state = sweep_stack(dag, stack, input, state)
        elif self._check(input) == 2:
            state = state and tuple(part.unsqueeze(1) for part in state)
            dag = shared.chain(input.shape[0], input.device)
            out, state = sweep_stack(dag, stack, input, state)
            state = tuple(part.squeeze(1) for part in state)
        else:
            axis = int(self.batch_first)
            dag = shared.chain(input.shape[axis], input.device)
            out, state = sweep_stack(dag, stack, input, state, axis)
        return out, state if is_lstm else state[0]

    def _on_packed(self, stack: Stack, packed: PackedSequence, state: Any) -> tuple[Any, Any]:
        x, batch_sizes, order, position = packed
        self.check_input(x, batch_sizes)
        if state is not None and order is not None:
            if any(part.shape[1:2] != order.shape for part in state):
                raise ValueError(f"hx must have a row for each of the {len(order)} sequences")
            state = tuple(part.index_select(1, order) for part in state)
        out, state = sweep_stack(Packed(batch_sizes, x.shape[0], x.device), stack, x, state)
        if position is not None:
            state = tuple(part.index_select(1, position) for part in state)
        return PackedSequence(out, batch_sizes, order, position), state

    def _check(self, x: Tensor) -> int:
        if x.dim() not in (2, 3) or x.shape[-1] != self.input_size:
            raise ValueError(
                f"the input must have 2 or 3 dimensions, the last of size {self.input_size}, "
                f"not shape {list(x.shape)}"
            )
        return x.dim()


def _documented(equation: str) -> str:
    return f"{cleandoc(equation)}\n\n{getdoc(_Recurrent)}"


class RNN(_Recurrent, torch.nn.RNN):  # type: ignore[misc]
    __doc__ = _documented("h_i = tanh(W_ih x_i + b_ih + W_hh sum over edges (j, i) of h_j + b_hh)")


class GRU(_Recurrent, torch.nn.GRU):  # type: ignore[misc]
    __doc__ = _documented("h_i = torch's GRU cell of x_i and of the sum over edges (j, i) of h_j")


class LSTM(_Recurrent, torch.nn.LSTM):  # type: ignore[misc]
    __doc__ = _documented(
        """c_i = i g + sum over edges (j, i) of f_ij c_j;  h_i = o tanh(c_i)

        The gates i, g and o see the sum of the h_j, and each f_ij sees its own h_j. That is the
        Child-Sum Tree-LSTM, and on a chain it is torch's LSTM.
        """
    )
