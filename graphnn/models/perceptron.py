"""The multilayer perceptron."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from graphnn.models.base import Model
from graphnn.nn import BatchNorm1d, Dropout, Linear
from graphnn.nn.graph.projection import linear


class MLP(Model):
    """`Linear` layers of the given `widths`, input first, with an activation between them.

    An input width of -1 is taken from the first call.

    Shapes: [..., widths[0]] -> [..., widths[-1]]; with `batch_norm`, [B, widths[0]].
    """

    def __init__(
        self, widths: Sequence[int], activation: Callable[[], torch.nn.Module] = torch.nn.ReLU,
        dropout: float = 0.0, batch_norm: bool = False,
    ) -> None:  # fmt: skip
        super().__init__()
        if len(widths) < 2:
            raise ValueError(f"an MLP needs an input and an output width, not {list(widths)}")
        self.layers = torch.nn.Sequential()
        for before, after in pairwise(widths[:-1]):
            norm = [BatchNorm1d(after)] if batch_norm else []
            self.layers.extend(
                [linear(before, after, kind=Linear), *norm, activation(), Dropout(dropout)]
            )
        self.layers.append(linear(widths[-2], widths[-1], kind=Linear))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)
