"""The gather operators. Their derivatives are these operators and `edge_dot` again."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.graph.csr import Segments
from graphnn.kernels.cpu_only.linear.op import sum_rows
from graphnn.kernels.devices import version
from graphnn.kernels.layout import head_shape, row_stride
from graphnn.kernels.operator import OPERATORS, Gradients, Operator
from graphnn.runtime.memory import accumulator, empty


def scratch(segments: Segments, out: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Rows like those of `out`, one per piece of a hub, in the accumulator's type."""
    dtype = dtype or accumulator(out.dtype)
    if segments.hubs is None and dtype == out.dtype:
        return out  # never written to
    return out.new_empty((segments.num_slots, *out.shape[1:]), dtype=dtype)


def sum_pieces(
    segments: Segments,
    pieces: Tensor,
    out: Tensor,
    weight: Tensor | None = None,
    plus: Tensor | None = None,
) -> None:
    """Fill the hubs' rows of `out` with the sums of their `pieces`."""
    if segments.hubs is not None:
        operands = weight, None, None, None, None, plus, row_stride(plus, out)
        version("gather", out).gather_sum(segments.hubs, pieces, *operands, out, pieces)


def extreme_pieces(
    segments: Segments, pieces: Tensor, sign: float, out: Tensor, winner: Tensor
) -> None:
    """Fill the hubs' rows of `out` with their best piece, and of `winner` with its slot."""
    assert segments.hubs is not None
    version("gather", out).gather_extreme(
        segments.hubs, pieces, None, sign, out, winner, pieces, winner
    )


def plus_gradient(grad: Tensor, plus_is_shared: bool) -> Tensor:
    return sum_rows(grad) if plus_is_shared else grad


class GatherSum(Operator):
    """out[i] = plus[i] + dst_scale[i] * sum over e = (j, i) of weight[e] * src_scale[j] * x[j]

    Shapes: x [num_src, ...]; weight [E, H], for H equal parts of a row; the scales [num_src] and
    [num_dst], which are constants; plus like out or one row of it. Weights and scales have the
    accumulator's type. With `src_winner` (shaped like x) or `dst_winner` (like out), an element
    takes part only in the edge that it names. All but x are optional.
    """

    name = "gather_sum"
    schema = (
        "Tensor x, Tensor? weight, Tensor? src_scale, Tensor? dst_scale, "
        "Tensor? src_winner, Tensor? dst_winner, Tensor? plus) -> Tensor"
    )
    rows = "sesdsdp"
    per_head = (True, True, False, False, True, True, True)

    def fake(self, graph: Graph, *arguments: Any) -> Tensor:
        x = arguments[0]
        return x.new_empty((graph.num_dst, *x.shape[1:]))

    def forward(self, graph: Graph, *arguments: Any) -> Tensor:
        x, *operands, plus = arguments
        out = empty((graph.num_dst, *x.shape[1:]), x.dtype, x.device)
        if out.numel() == 0:
            return out
        sources = graph.lookup()
        if sources is not None and all(operand is None for operand in arguments[1:]):
            return torch.index_select(x, 0, sources, out=out)
        segments = graph.segments()
        pieces = scratch(segments, out)
        version("gather", x).gather_sum(
            segments, x, *operands, plus, row_stride(plus, out), out, pieces
        )
        sum_pieces(segments, pieces, out, plus=plus)
        return out

    def saved(
        self, arguments: Sequence[Any], results: Any, needed: Sequence[bool]
    ) -> Sequence[Any]:
        x, *operands, plus = arguments
        return x if needed[1] else None, *operands, plus is not None and plus.dim() < x.dim()

    def backward(
        self, graph: Graph, saved: Sequence[Any], grad: Tensor, needed: Sequence[bool]
    ) -> Gradients:
        x, weight, src_scale, dst_scale, src_winner, dst_winner, plus_is_shared = saved
        grad_x = grad_weight = grad_plus = None
        if needed[0]:
            grad_x = gather_sum(
                graph.reversed(), grad, weight, dst_scale, src_scale, dst_winner, src_winner, None
            )
        if needed[1]:
            shape = head_shape(x, weight)
            a, b, *winners = (
                t if t is None else t.reshape(t.shape[0], *shape)
                for t in (x, grad, src_winner, dst_winner)
            )
            grad_weight = OPERATORS["edge_dot"](graph, a, b, src_scale, dst_scale, *winners)
        if needed[6]:
            grad_plus = plus_gradient(grad, plus_is_shared)
        return grad_x, grad_weight, None, None, None, None, grad_plus

    def jvp(self, graph: Graph, saved: Sequence[Any], tangents: Gradients) -> Tensor:
        x, weight, *constants, _ = saved
        return product_rule(
            lambda a, b: gather_sum(graph, a, b, *constants, None), (x, weight), tangents
        )


def product_rule(bilinear: Any, values: tuple[Any, Any], tangents: Gradients) -> Tensor:
    """d f(a, b) = f(da, b) + f(a, db), leaving out absent tangents."""
    (a, b), (da, db) = values, tangents[:2]
    if da is None or db is None:
        return bilinear(a, db) if da is None else bilinear(da, b)
    return bilinear(da, b) + bilinear(a, db)


class GatherExtreme(Operator):
    """out[i] = max (sign 1) or min (sign -1) over e = (j, i) of weight[e] * x[j]; 0 if none

    Shapes as for `GatherSum`. Also returns the first edge that attains each value, or -1.
    Around those edges the operator is a sum, which gives its derivatives.
    """

    name = "gather_extreme"
    schema = "Tensor x, Tensor? weight, float sign) -> (Tensor, Tensor)"
    rows = "se"
    per_head = (True, True, False)

    def fake(self, graph: Graph, *arguments: Any) -> tuple[Tensor, Tensor]:
        out = gather_sum.fake(graph, *arguments)
        return out, torch.empty_like(out, dtype=torch.int32)

    def forward(self, graph: Graph, *arguments: Any) -> tuple[Tensor, Tensor]:
        x, weight, sign = arguments
        out, winner = (
            empty((graph.num_dst, *x.shape[1:]), t, x.device) for t in (x.dtype, torch.int32)
        )
        if out.numel() == 0:
            return out, winner
        segments = graph.segments()
        pieces, piece_winner = scratch(segments, out), scratch(segments, winner, torch.int32)
        version("gather", x).gather_extreme(
            segments, x, weight, sign, out, winner, pieces, piece_winner
        )
        if segments.hubs is not None:
            extreme_pieces(segments, pieces, sign, out, winner)
            hubs = segments.hubs.row
            winner[hubs] = piece_winner.gather(0, winner[hubs].long())
        return out, winner

    def saved(
        self, arguments: Sequence[Any], results: Any, needed: Sequence[bool]
    ) -> Sequence[Any]:
        return gather_sum.saved((*arguments[:2], None, None, None, results[1], None), None, needed)

    def backward(
        self, graph: Graph, saved: Sequence[Any], grad: Tensor, needed: Sequence[bool]
    ) -> Gradients:
        return gather_sum.backward(graph, saved, grad, (*needed[:2], *[False] * 5))[:3]

    def jvp(self, graph: Graph, saved: Sequence[Any], tangents: Gradients) -> Tensor:
        return gather_sum.jvp(graph, saved, tangents)


gather_sum = GatherSum()
gather_extreme = GatherExtreme()
