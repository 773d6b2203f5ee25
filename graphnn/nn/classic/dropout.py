"""Dropout as a module."""

import torch

from graphnn.ops.nodes.dropout import check_probability, dropout
from graphnn.ops.nodes.sparse_features import Features


class Dropout(torch.nn.Module):
    """`torch.nn.Dropout` with a much cheaper mask. It also takes `SparseFeatures`."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        check_probability(p)
        self.p = p

    def forward(self, x: Features) -> Features:
        return dropout(x, self.p, self.training)

    def extra_repr(self) -> str:
        return f"p={self.p}"
