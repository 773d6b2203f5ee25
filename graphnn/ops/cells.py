"""Built-in steps for `sweep`: the recurrent cells, summed over any number of predecessors.

On a chain each is torch's cell. `x` is the node's own term W_ih x + b_ih, of shape
[nodes, ..., gates H], and a state is a tuple.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import linear

from graphnn.graph import Graph
from graphnn.ops.core import propagate

State = tuple[Tensor, ...]


@dataclass(eq=False)
class Cell:
    weight: Tensor  # W_hh
    bias: Tensor | None  # b_hh
    projection: Tensor | None  # W_hr

    def __call__(self, level: Graph, states: State, x: Tensor) -> State:
        raise NotImplementedError


class TanhCell(Cell):
    """h_i = tanh(x_i + W_hh sum_j h_j + b_hh)"""

    activation = staticmethod(torch.tanh)

    def __call__(self, level: Graph, states: State, x: Tensor) -> State:
        h = propagate(level, src=states[0])
        return (self.activation(x + linear(h, self.weight, self.bias)),)


class ReLUCell(TanhCell):
    """The same with relu."""

    activation = staticmethod(torch.relu)


class GRUCell(Cell):
    """h_i = (1 - z) n + z s, where s = sum_j h_j takes the place of the previous state."""

    def __call__(self, level: Graph, states: State, x: Tensor) -> State:
        h = propagate(level, src=states[0])
        x_r, x_z, x_n = x.chunk(3, -1)
        h_r, h_z, h_n = linear(h, self.weight, self.bias).chunk(3, -1)
        new = torch.tanh(x_n + torch.sigmoid(x_r + h_r) * h_n)
        return (new + torch.sigmoid(x_z + h_z) * (h - new),)


class LSTMCell(Cell):
    """The Child-Sum Tree-LSTM of Tai, Socher and Manning (2015), with a forget gate per edge.

    i, g, o come from x_i + W_hh sum_j h_j + b_hh, and f_j from x_i + W_hh h_j + b_hh.
    c_i = i g + sum_j f_j c_j;  h_i = W_hr (o tanh(c_i))
    """

    def __call__(self, level: Graph, states: State, x: Tensor) -> State:
        h, c = states
        own = (x if self.bias is None else x + self.bias).chunk(4, -1)
        sent = linear(h, self.weight).chunk(4, -1)
        i, g, o = (propagate(level, src=sent[gate], plus=own[gate]) for gate in (0, 2, 3))
        new = torch.sigmoid(i) * torch.tanh(g)
        c = propagate(level, _remembered, src=(sent[1], c), dst=own[1], plus=new)
        h = torch.sigmoid(o) * torch.tanh(c)
        return h if self.projection is None else linear(h, self.projection), c


def _remembered(src: State, dst: Tensor, edge: None) -> Tensor:
    gate, c = src
    return torch.sigmoid(gate + dst) * c


CELLS = {"RNN_TANH": TanhCell, "RNN_RELU": ReLUCell, "GRU": GRUCell, "LSTM": LSTMCell}
