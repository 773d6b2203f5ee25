"""Runs torch's product of a sparse matrix and a dense one as message passing."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from graphnn.kernels.devices import FLOATS
from graphnn.ops import messages
from graphnn.ops.core import propagate
from graphnn.ops.lazy.ends import Hold, MatrixEnds, is_readable_matrix
from graphnn.runtime.modes import has_memory


class SparseProducts(TorchFunctionMode):
    """torch would sort the matrix's entries again for each backward pass."""

    def __init__(self, hold: Hold) -> None:
        self.hold = hold

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.sparse.mm and not kwargs and _is_ours(*args):
            return self._product(*args)
        return function(*args, **(kwargs or {}))

    def _product(self, matrix: Tensor, x: Tensor, reduce: str = "sum") -> Tensor:
        graph = MatrixEnds(matrix, self.hold).graph()
        return propagate(graph, messages.weighted, reduce, src=x, edge=matrix.values())


def _is_ours(matrix: Tensor, x: Tensor, reduce: str = "sum") -> bool:
    if not (is_readable_matrix(matrix) and has_memory(x) and reduce in ("sum", "mean")):
        return False
    are_alike = matrix.dtype == x.dtype and x.dtype in FLOATS and matrix.device == x.device
    fits = matrix.dim() == x.dim() == 2 and matrix.shape[1] == x.shape[0]
    return are_alike and fits and not torch.is_autocast_enabled(x.device.type)
