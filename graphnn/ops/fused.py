"""Fast routes for the built-in messages.

Each returns None for operands that its kernel does not cover. The message then runs as
written, which gives torch's own result or error.
"""

import math
from typing import Any

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.kernels.attention.op import attention
from graphnn.kernels.attention.scores import ADDITIVE, GATV2, MAX_HEAD_WIDTH
from graphnn.kernels.devices import FLOATS
from graphnn.kernels.edge_dot.op import edge_dot
from graphnn.kernels.edgewise import Edgewise
from graphnn.kernels.gather.op import gather_extreme, gather_sum
from graphnn.kernels.layout import as_head_weights
from graphnn.ops import messages
from graphnn.ops.checks import check_device, check_plus
from graphnn.ops.degree import degree_power
from graphnn.ops.projection import project
from graphnn.ops.reductions import SIGNS, Reduction, Softmax
from graphnn.runtime.memory import accumulator
from graphnn.runtime.modes import is_plain_eager, is_transforming


def propagate(
    graph: Graph,
    message: Any,
    reduce: Reduction,
    src: Any,
    dst: Any,
    edge: Any,
    plus: Tensor | None,
) -> Tensor | None:
    if isinstance(reduce, Softmax):
        is_known = type(message) in _ATTENTIONS
        return _attend(graph, message, reduce, src, dst, edge, plus) if is_known else None
    if message is messages.copy and _is_float(src):
        return _gather(graph, reduce, src, None, None, None, plus)
    if message is messages.weighted and _is_float(src) and _is_float(edge):
        x = src.to(torch.promote_types(src.dtype, edge.dtype))
        return _gather(graph, reduce, x, edge, None, None, plus)
    if message is messages.normalized:
        return _normalized(graph, reduce, src, dst, edge, plus)
    if type(message) is messages.Relational and reduce not in SIGNS:
        return _relational(graph, reduce, src, edge, message.weight, plus)
    return None


def map_edges(graph: Graph, message: Any, src: Any, dst: Any) -> Tensor | None:
    if not (message is messages.dot and _is_float(src) and _is_float(dst)):
        return None
    if src.dim() < 2 or src.shape[1:] != dst.shape[1:]:
        return None
    dtype = torch.promote_types(src.dtype, dst.dtype)
    shape = math.prod(src.shape[1:-1]), src.shape[-1]
    a, b = (x.to(dtype).reshape(x.shape[0], *shape) for x in (src, dst))
    dots = edge_dot(graph, a, b, None, None, None, None)
    return dots.reshape(dots.shape[0], *src.shape[1:-1]).to(dtype)


def add(graph: Graph, out: Tensor, plus: Tensor | None) -> Tensor:
    """`plus` where no kernel has added it."""
    plus = _as_plus(graph, plus, out)
    return out if plus is None else out + plus


_ATTENTIONS = (messages.AdditiveAttention, messages.GATv2Attention, messages.DotAttention)


def _is_float(operand: Any) -> bool:
    return isinstance(operand, Tensor) and operand.dtype in FLOATS


def _as_plus(graph: Graph, plus: Tensor | None, x: Tensor) -> Tensor | None:
    """`plus`, checked and cast for a result with rows like those of `x`."""
    if plus is None:
        return None
    check_plus(graph, plus, (graph.num_dst, *x.shape[1:]))
    return plus.to(x.dtype)


def _gather(
    graph: Graph, reduce: str, x: Tensor, weight: Tensor | None,
    src_scale: Tensor | None, dst_scale: Tensor | None, plus: Tensor | None,
) -> Tensor | None:  # fmt: skip
    if weight is not None and (weight := as_head_weights(weight, x)) is None:
        return None
    if reduce in SIGNS:
        return add(graph, gather_extreme(graph, x, weight, SIGNS[reduce])[0], plus)
    if reduce == "mean":
        share = degree_power(graph, -1.0, x.dtype)
        dst_scale = share if dst_scale is None else dst_scale * share
    if is_transforming():
        return add(
            graph, gather_sum(graph, x, weight, src_scale, dst_scale, None, None, None), plus
        )
    return gather_sum(graph, x, weight, src_scale, dst_scale, None, None, _as_plus(graph, plus, x))


def _normalized(
    graph: Graph, reduce: str, src: Any, dst: Any, edge: Any, plus: Tensor | None
) -> Tensor | None:
    x, scale = messages.as_pair(src)
    factors = (scale, dst) if edge is None else (scale, dst, edge)
    if not _is_float(x) or not all(_is_float(factor) and factor.dim() == 1 for factor in factors):
        return None
    if reduce in SIGNS or scale.requires_grad or dst.requires_grad or is_transforming():
        # The kernels' scales are constants, so these become part of the edge weight.
        steps = Edgewise(graph, use_kernels=True)
        weight = steps.from_sources(scale) * steps.from_targets(dst)
        return _gather(
            graph, reduce, x, weight if edge is None else weight * edge, None, None, plus
        )
    wide = accumulator(x.dtype)
    return _gather(graph, reduce, x, edge, scale.to(wide), dst.to(wide), plus)


def _relational(
    graph: Graph, reduce: str, x: Any, relation: Any, weight: Tensor, plus: Tensor | None
) -> Tensor | None:
    """Sum the sources per target and relation, then apply all the matrices in one product."""
    if not (is_plain_eager() and _is_float(x) and x.dim() == 2 and isinstance(relation, Tensor)):
        return None
    count, width_in, width_out = weight.shape
    slots = graph.num_dst * count
    if (
        relation.dim() != 1
        or relation.dtype not in (torch.int32, torch.int64)
        or x.shape[1] != width_in
    ):
        return None
    # The sums must be smaller than a matrix per edge, which is what they replace.
    if not 0 < slots <= min(graph.num_edges * width_out, 2**30):
        return None
    lowest, highest = torch.aminmax(relation)
    if lowest < 0 or highest >= count:
        raise ValueError(
            f"relations must be from 0 to {count - 1}, not {int(lowest)} to {int(highest)}"
        )
    sources, targets = graph.edge_index
    by_relation = Graph(torch.stack([sources, targets * count + relation]), (graph.num_src, slots))
    share = (
        degree_power(graph, -1.0, x.dtype).repeat_interleave(count) if reduce == "mean" else None
    )
    sums = gather_sum(by_relation, x, None, None, share, None, None, None)
    out = project(sums.view(graph.num_dst, count * width_in), weight.flatten(0, 1).T)
    return add(graph, out, plus)


def _attend(
    graph: Graph,
    message: messages.Attention,
    reduce: Softmax,
    src: Any,
    query: Any,
    edge: Any,
    plus: Tensor | None,
) -> Tensor | None:
    value, key, vector, factor = message.operands(src)
    if (
        is_transforming()
        or not _is_float(value)
        or value.dim() != 3
        or value.shape[2] > MAX_HEAD_WIDTH
    ):
        return None
    if query is None or (key is None and message.kind != GATV2):
        return None
    _, heads, width = value.shape
    dtype, term_shape = value.dtype, (heads,) if message.kind == ADDITIVE else (heads, width)
    for term in (key, query, edge):
        if term is not None:
            if not _is_float(term) or term.shape[1:] != term_shape:
                return None
            dtype = torch.promote_types(dtype, term.dtype)
    if message.kind == GATV2:
        if (
            not _is_float(vector)
            or vector is None
            or vector.shape[-2:] != term_shape
            or vector.numel() != heads * width
        ):
            return None
        check_device(graph, vector, "the attention vector")
        vector = vector.to(accumulator(dtype))
    tensors = [None if x is None else x.to(dtype) for x in (value, key, query, edge)]
    plus = _as_plus(graph, plus, value.to(dtype))
    for_backward = torch.is_grad_enabled() and any(
        x is not None and x.requires_grad for x in (*tensors, vector, plus)
    )
    options = float(factor), reduce.seed(value), float(reduce.dropout), message.kind
    return attention(graph, *tensors, vector, *options, plus, for_backward)[0]
