"""Fast routes for the built-in messages.

Each returns None for operands that its kernel does not cover. The message then runs as
written, which gives torch's own result or error.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from graphnn.graph import Graph
from graphnn.kernels.attention.op import attention
from graphnn.kernels.attention.scores import ADDITIVE, GATV2, MAX_HEAD_WIDTH
from graphnn.kernels.cpu_only.panels.op import sparse_linear, suits_kernels
from graphnn.kernels.devices import FLOATS
from graphnn.kernels.edge_dot.op import edge_dot
from graphnn.kernels.edgewise import Edgewise
from graphnn.kernels.gather.op import gather_extreme, gather_sum
from graphnn.kernels.layout import as_head_weights
from graphnn.kernels.relation.op import relation_product
from graphnn.ops import messages
from graphnn.ops.checks import check_device, check_plus
from graphnn.ops.degree import degree_power
from graphnn.ops.edge_data import Matrix
from graphnn.ops.reductions import SIGNS, Reduction, Softmax, softmax_weights
from graphnn.runtime.memory import accumulator, reshaped
from graphnn.runtime.modes import is_transforming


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
        if type(message) is messages.MaskedAttention:
            return _attend_masked(graph, message, reduce, src, dst, edge, plus)
        is_known = type(message) in _ATTENTIONS
        return _attend(graph, message, reduce, src, dst, edge, plus) if is_known else None
    if message is messages.copy and _is_float(src):
        return gather(graph, reduce, src, None, None, None, plus)
    if message is messages.weighted and _is_float(src) and _is_float(edge):
        x = src.to(torch.promote_types(src.dtype, edge.dtype))
        return gather(graph, reduce, x, edge, None, None, plus)
    if message is messages.normalized:
        return _normalized(graph, reduce, src, dst, edge, plus)
    if type(message) in (messages.Relational, messages.Filter) and reduce not in SIGNS:
        return _relational(graph, reduce, src, edge, message.matrices(), plus)
    return None


def along_last_axis(
    graph: Graph, message: Any, reduce: Reduction, x: Any, edge: Any, plus: Any
) -> Tensor | None:
    """A weighted sum of x [..., num_src], with a weight for each edge and a bias for each node."""
    if isinstance(edge, Matrix) and edge.values.dim() == 2:
        edge = edge.listed(graph, edge.values.dtype)
    if not (message is messages.weighted and reduce == "sum" and _is_float(x) and _is_float(edge)):
        return None
    if x.shape[-1:] != (graph.num_src,) or edge.shape != (graph.num_edges,) or x.is_sparse:
        return None
    if plus is not None and not (_is_float(plus) and plus.shape == (graph.num_dst,)):
        return None
    if graph.device.type != "cpu" or not suits_kernels(graph, x, edge, plus):
        return None
    out = sparse_linear(graph, x.reshape(-1, graph.num_src), edge, plus)
    return out if x.dim() == 2 else reshaped(out, (*x.shape[:-1], graph.num_dst))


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


def gather(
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
        return gather(graph, reduce, x, weight if edge is None else weight * edge, None, None, plus)
    wide = accumulator(x.dtype)
    return gather(graph, reduce, x, edge, scale.to(wide), dst.to(wide), plus)


def _relational(
    graph: Graph, reduce: str, x: Any, edge: Any, weight: Tensor, plus: Tensor | None
) -> Tensor | None:
    relations, scale = edge if isinstance(edge, tuple) else (edge, None)
    if not (_is_float(x) and x.dim() > 1 and _is_float(weight)):
        return None
    if scale is not None and not (_is_float(scale) and scale.dim() == 1 and _is_constant(scale)):
        return None
    if torch.is_autocast_enabled(x.device.type) and torch.float64 not in (x.dtype, weight.dtype):
        x, weight = (t.to(torch.get_autocast_dtype(x.device.type)) for t in (x, weight))
    if x.dtype != weight.dtype:
        raise TypeError(f"the features are {x.dtype}, but the weights are {weight.dtype}")
    if x.shape[-1] != (width := weight.shape[1] * weight.shape[2]):
        raise ValueError(f"the weights take {width} channels, not {x.shape[-1]}")
    check_device(graph, weight, "the weight")
    scale = None if scale is None else scale.to(accumulator(x.dtype))
    if reduce == "mean":
        share = degree_power(graph, -1.0, x.dtype)[graph.endpoints()[1]]
        scale = share if scale is None else scale * share
    batch, shape = math.prod(x.shape[1:-1]), (*x.shape[1:-1], weight.shape[1] * weight.shape[3])
    bias = None
    if isinstance(plus, Tensor) and plus.shape == shape and not is_transforming():
        check_device(graph, plus, "plus")
        bias, plus = plus.to(x.dtype).reshape(batch, shape[-1]), None
    rows = x.reshape(x.shape[0], batch, width)
    out = relation_product(graph, rows, weight, relations, scale, bias)
    return add(graph, out if x.dim() == 3 else reshaped(out, (graph.num_dst, *shape)), plus)


def _is_constant(tensor: Tensor) -> bool:
    """Whether no derivative can be asked for with respect to `tensor`."""
    if is_transforming():
        is_wrapped = torch.func.debug_unwrap(tensor) is not tensor
        return not is_wrapped and forward_ad.unpack_dual(tensor).tangent is None
    return not tensor.requires_grad


def _attend_masked(
    graph: Graph, message: messages.MaskedAttention, reduce: Softmax,
    src: Any, query: Any, mask: Any, plus: Tensor | None,
) -> Tensor | None:  # fmt: skip
    key, value = messages.as_pair(src)
    if not (_is_float(key) and _is_float(query) and _is_float(value) and key.dim() > 1):
        return None
    if key.shape[1:] != query.shape[1:] or key.shape[:-1] != value.shape[:-1]:
        return None
    heads = key.shape[1:-1]
    k, q, v = (x.reshape(x.shape[0], heads.numel(), x.shape[-1]) for x in (key, query, value))
    out = None
    if mask is None:
        out = _attend(graph, messages.DotAttention(message.scale), reduce, (k, v), q, None, None)
    if out is None:  # by way of a score for each edge and head
        products = map_edges(graph, messages.dot, key, query)
        assert products is not None
        scores = message.score(products, key.shape[-1], mask)
        if scores.shape != products.shape:
            return None
        weights = softmax_weights(Edgewise(graph, True), reduce, scores).to(accumulator(v.dtype))
        out = gather_sum(graph, v, weights.reshape(len(weights), v.shape[1]), *[None] * 5)
    return add(graph, out.view(graph.num_dst, *value.shape[1:]), plus)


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
