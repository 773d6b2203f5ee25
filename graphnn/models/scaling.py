"""Brings input features of any unit to a size that trains."""

import torch
from torch import Tensor

from graphnn.ops.sparse_features import Features, SparseFeatures

_CHUNK_NUMBERS = 1 << 22


class Scaling(torch.nn.Module):
    """y = (x - centre) * factor for each column, which changes nothing until `adapt` is called."""

    centre: Tensor
    factor: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(channels))
        self.register_buffer("factor", torch.ones(channels))

    @torch.no_grad()
    def adapt(self, x: Tensor, is_sparse: bool = False) -> None:
        """Standardise the columns of `x` [rows, channels] that hold more than 0 and 1.

        Sparse features keep their zeros, and are divided by their typical non-zero instead.
        """
        total, squares, non_zero, ones = torch.zeros(4, x.shape[1], dtype=torch.float64)
        origin = x[:1].cpu().double().sum(0) * (not is_sparse)  # so that large values cancel
        for chunk in x.split(max(_CHUNK_NUMBERS // max(x.shape[1], 1), 1)):
            shifted = chunk.cpu() - origin
            total += shifted.sum(0)
            squares += shifted.square_().sum(0)
            non_zero += chunk.count_nonzero(0).cpu()
            ones += (chunk == 1).count_nonzero(0).cpu()
        mean, is_measured = total / max(len(x), 1), ones < non_zero
        if is_sparse:
            size = (squares / non_zero).sqrt()
        else:
            size = (squares / max(len(x), 1) - mean**2).clamp(min=0).sqrt()
            self.centre.copy_((origin + mean) * is_measured)
        self.factor.copy_(torch.where(is_measured & (size > 0), 1 / size, 1))

    def forward(self, x: Features) -> Features:
        if x.shape[-1] != self.factor.shape[0]:
            raise ValueError(
                f"the model takes {self.factor.shape[0]} features, but got shape {list(x.shape)}"
            )
        if isinstance(x, SparseFeatures):
            if self.centre.any():
                return self(x.to_dense())
            return SparseFeatures(x.graph, x.values * self.factor[x.graph.edge_index[0]])
        return (x - self.centre) * self.factor
