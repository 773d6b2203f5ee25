"""PyG's aggregation modules that are reductions of ours, and so take one pass over the edges."""

from functools import wraps
from typing import Any

from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import _get_current_function_mode
from torch_geometric.nn import aggr

from graphnn.interop.subclassing import original_class
from graphnn.ops.aggregation import aggregation
from graphnn.ops.lazy.edges import LazyEdges
from graphnn.ops.reductions import Reduction, Several
from graphnn.ops.reductions.extremes import SHARED_MAX, SHARED_MIN

_REDUCTIONS: dict[type, Reduction] = {
    aggr.SumAggregation: aggregation("sum"),
    aggr.MeanAggregation: aggregation("mean"),
    aggr.MaxAggregation: SHARED_MAX,
    aggr.MinAggregation: SHARED_MIN,
    aggr.VarAggregation: aggregation("var"),
    aggr.StdAggregation: aggregation("std"),
}
CLASSES = (*_REDUCTIONS, aggr.MultiAggregation)


def in_one_pass(original: Any) -> dict[str, Any]:
    @wraps(original.forward)
    def forward(
        self: Any,
        x: Tensor,
        index: Any = None,
        ptr: Any = None,
        dim_size: Any = None,
        dim: int = -2,
    ) -> Tensor:
        lazy = None if is_dynamo_compiling() else _get_current_function_mode()
        if type(lazy) is LazyEdges and (reduction := reduction_of(self)) is not None:
            axis = dim % x.dim()
            is_several = type(reduction) is Several
            if not (is_several and axis == x.dim() - 1):
                out = lazy.aggregate(x, index, axis, dim_size, reduction)
                if out is not None and is_several and self.mode != "cat":
                    return self.combine(list(out.chunk(len(self.aggrs), -1)))
                if out is not None:
                    return out
        return original.forward(self, x, index, ptr, dim_size, dim)

    return {"forward": forward}


def reduction_of(module: Any) -> Reduction | None:
    kind = original_class(module)
    if kind is aggr.MultiAggregation:
        parts = [reduction_of(part) for part in module.aggrs]
        are_plain = all(part is not None and type(part) is not Several for part in parts)
        return Several((*parts,), is_stacked=False) if are_plain else None  # type: ignore[arg-type]
    variance = module.var_aggr if kind is aggr.StdAggregation else module
    return None if vars(variance).get("semi_grad") else _REDUCTIONS.get(kind)
