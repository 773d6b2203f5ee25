"""Brings input features of any unit to a size that trains."""

import torch
from torch import Tensor

from graphnn.ops.nodes.sparse_features import Features, SparseFeatures

_CHUNK_NUMBERS = 1 << 22
_SAMPLED_ROWS = 20_000
_SUSPECT = 6  # standard deviations from the mean
_OUTLYING = 4  # times the deviation of all values but the outer 2% on either side
_LINEAR_RANGE = 3


class Scaling(torch.nn.Module):
    """y = (x - centre) * factor for each column, which changes nothing until `adapt` is called.

    With outliers, y is then squeezed to L asinh(y / L), where L = 3.
    """

    centre: Tensor
    factor: Tensor

    def __init__(self, channels: int, has_outliers: bool = False) -> None:
        super().__init__()
        self.has_outliers = has_outliers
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
        if not is_sparse and len(x):
            self._discount_outliers(x, is_measured)

    def _discount_outliers(self, x: Tensor, is_measured: Tensor) -> None:
        """A few wild values, such as 9999 for "unknown", would squash all the others into one."""
        ends = torch.stack(x.aminmax(dim=0)).cpu()
        is_suspect = is_measured & (((ends - self.centre) * self.factor).abs().amax(0) > _SUSPECT)
        for at in is_suspect.nonzero().flatten().tolist():
            values = x[:: len(x) // _SAMPLED_ROWS + 1, at].double().sort().values
            trimmed = len(values) // 50 + 1
            usual = values[trimmed:-trimmed]
            if 0 < usual.std() * _OUTLYING * self.factor[at] < 1:
                self.centre[at], self.factor[at] = usual.mean(), 1 / usual.std()
                self.has_outliers = True

    def forward(self, x: Features) -> Features:
        if x.shape[-1] != self.factor.shape[0]:
            raise ValueError(
                f"the model takes {self.factor.shape[0]} features, but got shape {list(x.shape)}"
            )
        if isinstance(x, SparseFeatures):
            if self.centre.any():
                return self(x.to_dense())
            return SparseFeatures(x.graph, x.values * self.factor[x.graph.edge_index[0]])
        scaled = (x - self.centre) * self.factor
        return _LINEAR_RANGE * (scaled / _LINEAR_RANGE).asinh() if self.has_outliers else scaled
