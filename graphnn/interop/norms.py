"""PyG's norms within each graph, which gather and scatter by their `batch` vector."""

from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn as pyg

from graphnn.interop.retrying import first_that_works
from graphnn.ops.lazy.edges import LazyEdges
from graphnn.ops.lazy.ends import MemberEnds
from graphnn.ops.routes.backend import chosen
from graphnn.ops.routes.limits import NORMALISED_NUMBERS
from graphnn.ops.routes.table import FAST
from graphnn.runtime.modes import has_memory, is_plain_eager

CLASSES = (pyg.GraphNorm, pyg.InstanceNorm, pyg.LayerNorm)


def with_lazy_members(original: Any) -> dict[str, Any]:
    @wraps(original.forward)
    def forward(self: Any, x: Tensor, batch: Any = None, batch_size: int | None = None) -> Tensor:
        if not (is_plain_eager() and _is_large(x, batch) and chosen() in FAST):
            return original.forward(self, x, batch, batch_size)
        code = partial(original.forward, self, batch=batch, batch_size=batch_size)

        def lazily() -> Tensor:
            return LazyEdges(MemberEnds(batch), self.forward).call(code, {"x": x}, ["x"])

        return first_that_works(self, "forward", lazily, partial(code, x))[0]

    return {"forward": forward}


def _is_large(x: Tensor, batch: Any) -> bool:
    if not (has_memory(x) and has_memory(batch) and x.dim() == 2 and batch.shape == x.shape[:1]):
        return False
    is_unwatchable = torch._C._is_torch_function_all_disabled()
    return x.is_cpu and x.numel() >= NORMALISED_NUMBERS and not is_unwatchable
