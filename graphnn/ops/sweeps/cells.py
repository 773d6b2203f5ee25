"""Built-in steps for `sweep`: the recurrent cells, summed over any number of predecessors.

On a chain each is torch's cell. A step's input is `own_terms(x)`, which in the equations is
x_i = W_ih x + b_ih. Inputs and states are tuples of tensors [nodes, ..., width].
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.ops.core import propagate
from graphnn.ops.nodes.projection import project

State = tuple[Tensor, ...]


@dataclass(eq=False)
class Cell:
    w_ih: Tensor
    w_hh: Tensor
    b_ih: Tensor | None
    b_hh: Tensor | None
    w_hr: Tensor | None = None

    def own_terms(self, x: Tensor) -> State:
        return (project(x, self.w_ih, self.b_ih),)

    def __call__(self, level: Graph, states: State, x: State) -> State:
        raise NotImplementedError


class TanhCell(Cell):
    """h_i = tanh(x_i + W_hh sum_j h_j + b_hh)"""

    def activation(self, x: Tensor) -> Tensor:
        return x.tanh()

    def __call__(self, level: Graph, states: State, x: State) -> State:
        h = propagate(level, src=states[0])
        return (self.activation(project(h, self.w_hh, self.b_hh, x[0])),)


class ReLUCell(TanhCell):
    """The same with relu."""

    def activation(self, x: Tensor) -> Tensor:
        return x.relu()


class GRUCell(Cell):
    """h_i = (1 - z) n + z s, where s = sum_j h_j takes the place of the previous state."""

    def __call__(self, level: Graph, states: State, x: State) -> State:
        h = propagate(level, src=states[0])
        x_r, x_z, x_n = x[0].chunk(3, -1)
        h_r, h_z, h_n = project(h, self.w_hh, self.b_hh).chunk(3, -1)
        new = torch.tanh(x_n + torch.sigmoid(x_r + h_r) * h_n)
        return (new + torch.sigmoid(x_z + h_z) * (h - new),)


@dataclass(eq=False)
class LSTMCell(Cell):
    """The Child-Sum Tree-LSTM of Tai, Socher and Manning (2015), with a forget gate per edge.

    i, g, o come from x_i + W_hh sum_j h_j + b_hh, and f_j from x_i + W_hh h_j + b_hh.
    c_i = i g + sum_j f_j c_j;  h_i = W_hr (o tanh(c_i))
    """

    def __post_init__(self) -> None:
        self.w_summed, self.w_forget = _forget_apart(self.w_hh)

    def own_terms(self, x: Tensor) -> State:
        bias = None if self.b_ih is None or self.b_hh is None else self.b_ih + self.b_hh
        biases = (None, None) if bias is None else _forget_apart(bias)
        return tuple(
            project(x, *pair) for pair in zip(_forget_apart(self.w_ih), biases, strict=True)
        )

    def __call__(self, level: Graph, states: State, x: State) -> State:
        (h, c), (gates, own_forget) = states, x
        if level.num_src:
            gates = project(propagate(level, src=h), self.w_summed, plus=gates)
        i, g, o = gates.chunk(3, -1)
        sent, new = (project(h, self.w_forget), c), torch.sigmoid(i) * torch.tanh(g)
        c = propagate(level, _remembered, src=sent, dst=own_forget, plus=new)
        h = torch.sigmoid(o) * torch.tanh(c)
        return h if self.w_hr is None else project(h, self.w_hr), c


def _forget_apart(stacked: Tensor) -> tuple[Tensor, Tensor]:
    i, f, g, o = stacked.chunk(4)
    return torch.cat([i, g, o]), f


def _remembered(src: State, dst: Tensor, edge: None) -> Tensor:
    gate, c = src
    return torch.sigmoid(gate + dst) * c


CELLS = {"RNN_TANH": TanhCell, "RNN_RELU": ReLUCell, "GRU": GRUCell, "LSTM": LSTMCell}
