"""A layer's sum over neighbours and its linear map, as one kernel where that is faster."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from graphnn.graph import Graph, locality
from graphnn.graph.structured.bands import Band
from graphnn.graph.structured.stencils import Window
from graphnn.kernels.cpu_only.joined import op
from graphnn.kernels.cpu_only.joined.op import SparseMatrix
from graphnn.kernels.cpu_only.linear import choice
from graphnn.kernels.cpu_only.linear.op import are_readable
from graphnn.kernels.devices import uses_triton
from graphnn.ops.degree import degree_power
from graphnn.ops.reductions import Reduction
from graphnn.ops.reductions.sums import Mean, Sum
from graphnn.ops.routes import limits
from graphnn.ops.routes.backend import chosen, observer
from graphnn.runtime.modes import has_memory, is_plain_eager


def suits_rows(x: Any) -> bool:
    """Whether features like these could gain. Ask this first, since it costs least."""
    if not (is_plain_eager() and type(x) is Tensor and x.numel() >= limits.JOINED_NUMBERS):
        return False
    if x.dim() != 2 or not are_readable(torch.float32, x) or torch.is_autocast_enabled("cpu"):
        return False
    is_free = chosen() in ("auto", "sparse") and observer() is None and not uses_triton(x.device)
    return is_free and x.shape[1] <= op.MAX_WIDTH and choice.suits_joining(*x.shape)


def suits_sums(graph: Graph, reduce: Reduction, x: Tensor, edge_weight: Any) -> bool:
    fits = graph.num_src == graph.num_dst == len(x) and graph.device == x.device
    is_listed = not (isinstance(graph, Band | Window) or graph.is_traced())
    gains_by_order = locality.may_be_ordered(graph) and x.nbytes >= locality.MIN_BYTES
    is_fixed = edge_weight is None or (has_memory(edge_weight) and not edge_weight.requires_grad)
    return fits and is_listed and is_fixed and type(reduce) in (Sum, Mean) and not gains_by_order


def suits_weights(width: int, matrices: Sequence[Any], bias: Any) -> bool:
    """Only with square matrices is it as cheap to sum before the product as after it."""
    shapes: list[Any] = [(each, (width, width)) for each in matrices]
    shapes += [] if bias is None else [(bias, (width,))]
    return all(are_readable(torch.float32, each) and each.shape == shape for each, shape in shapes)


def mapped_sums(
    sparse: SparseMatrix,
    reduce: Reduction,
    x: Tensor,
    bias: Tensor | None,
    weight: Tensor,
    own_weight: Tensor | None = None,
) -> Tensor:
    """out[i] = W reduce over edges (j, i) of P[i, j] x[j] + b + V x[i], for x [N, F].

    The three checks above must have passed.
    """
    if type(reduce) is Mean:
        share, scale = degree_power(sparse.graph, -1.0, x.dtype), sparse.dst_scale
        sparse = sparse._replace(dst_scale=share if scale is None else share * scale)
    return op.mapped_sums(sparse, x, weight, bias, own_weight)
