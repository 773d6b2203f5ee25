"""The attention operator. It keeps two numbers per node and head, and recomputes the rest."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.graph.csr import Segments
from graphnn.kernels.attention.reference import score_and_value
from graphnn.kernels.devices import version
from graphnn.kernels.dropout.reference import gain, threshold
from graphnn.kernels.edgewise import Edgewise
from graphnn.kernels.gather.op import extreme_pieces, plus_gradient, scratch, sum_pieces
from graphnn.kernels.layout import row_stride
from graphnn.kernels.operator import Gradients, Operator
from graphnn.runtime.memory import accumulator, empty
from graphnn.runtime.modes import has_memory, is_tracing, is_transforming

_OPERANDS = (
    "Tensor value, Tensor? key, Tensor query, Tensor? edge, Tensor? vector, "
    "float factor, Tensor? seed, float dropout, int kind"
)


class Attention(Operator):
    """out[i] = plus[i] + sum over e = (j, i) of dropout(softmax_i(score[e])) * value of e

    `scores` gives the kinds and their shapes; plus is [num_dst, H, C] or [H, C]. The other
    results serve the backward pass: out less plus (if `for_backward`), and each softmax's
    largest score and its sum of exp(score - largest). Joined as one logarithm, the sum would be
    lost beside a huge score.
    """

    name = "attention"
    rows = "ssde-----p"
    schema = f"{_OPERANDS}, Tensor? plus, bool for_backward) -> (Tensor, Tensor, Tensor, Tensor)"

    def fake(self, graph: Graph, *arguments: Any) -> tuple[Tensor, ...]:
        return self._allocate(graph, arguments[0], arguments[-1], torch.empty)

    def _allocate(
        self, graph: Graph, value: Tensor, for_backward: bool, new: Any
    ) -> tuple[Tensor, ...]:
        rows, (_, heads, width), wide = graph.num_dst, value.shape, accumulator(value.dtype)
        return (
            new((rows, heads, width), dtype=value.dtype, device=value.device),
            new((rows if for_backward else 0, heads, width), dtype=wide, device=value.device),
            new((rows, heads, 1), dtype=wide, device=value.device),
            new((rows, heads, 1), dtype=wide, device=value.device),
        )

    def forward(self, graph: Graph, *arguments: Any) -> tuple[Tensor, ...]:
        *operands, dropout, kind, plus, for_backward = arguments
        out, mean, peak, mass = results = self._allocate(graph, operands[0], for_backward, empty)
        if out.numel() == 0:
            return results
        segments = graph.segments()
        pieces = [scratch(segments, result) for result in (out, peak, mass)]
        version("attention", out).forward(
            segments, kind, *operands, threshold(dropout), gain(dropout),
            plus, row_stride(plus, out),
            out, mean if for_backward else None, peak, mass, *pieces,
        )  # fmt: skip
        if segments.hubs is not None:
            shares = _join_softmaxes(segments, peak, mass, *pieces[1:])
            sum_pieces(segments, pieces[0], out, shares, plus)
            if for_backward:
                sum_pieces(segments, pieces[0], mean, shares)
        return results

    def saved(
        self, arguments: Sequence[Any], results: Any, needed: Sequence[bool]
    ) -> Sequence[Any]:
        *operands, plus, _ = arguments
        return *operands, *results[1:], plus is not None and plus.dim() == 2

    def backward(
        self, graph: Graph, saved: Sequence[Any], grad: Tensor, needed: Sequence[bool]
    ) -> Gradients:
        *operands, mean, peak, mass, plus_is_shared = saved
        if torch.is_grad_enabled() or is_transforming() or not (is_tracing() or has_memory(grad)):
            grads = _differentiable_gradients(graph, operands, grad)
        else:
            found = attention_backward(graph, *operands, grad, mean, peak, mass, needed[3])
            grads = tuple(g if need else None for g, need in zip(found, needed, strict=False))
        grad_plus = plus_gradient(grad, plus_is_shared) if needed[9] else None
        return *grads, None, None, None, None, grad_plus, None


def _join_softmaxes(
    segments: Segments, peak: Tensor, mass: Tensor, piece_peak: Tensor, piece_mass: Tensor
) -> Tensor:
    """Fill in the hubs' peak and mass, and return each piece's share of its hub."""
    extreme_pieces(segments, piece_peak, 1.0, peak, torch.empty_like(peak, dtype=torch.int32))
    piece_mass = piece_mass * (piece_peak - peak[segments.slot_row]).exp()
    sum_pieces(segments, piece_mass, mass)
    return torch.where(piece_mass == 0, 0.0, piece_mass / mass[segments.slot_row])


def _differentiable_gradients(graph: Graph, operands: Sequence[Any], grad: Tensor) -> Gradients:
    """The gradients by way of one row per edge, for when they are differentiated in turn."""
    *tensors, factor, seed, dropout, kind = operands
    steps = Edgewise(graph, use_kernels=True)
    to_edges = (steps.from_sources, steps.from_sources, steps.from_targets)

    def unfused(present: dict[int, Tensor]) -> Tensor:
        rows = {at: to_edges[at](x) if at < len(to_edges) else x for at, x in present.items()}
        score, value = score_and_value(
            kind, rows[0], rows.get(1), rows[2], rows.get(3), rows.get(4), factor
        )
        return steps.weighted_sum(steps.drop(steps.softmax(score), seed, dropout), value)

    # Copies, so that a tensor passed in two roles has its gradient counted once in each.
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        present = {at: x.clone() for at, x in enumerate(tensors) if x is not None}
        if is_transforming():
            found = torch.func.vjp(unfused, present)[1](grad)[0]
        else:
            inputs = [x.requires_grad_() for x in present.values()]
            grads = torch.autograd.grad(unfused(present), inputs, grad, create_graph=create_graph)
            found = dict(zip(present, grads, strict=True))
    return tuple(found.get(at) for at in range(len(tensors)))


class AttentionBackward(Operator):
    """The gradients of value, key, query, edge and vector; empty where absent or unwanted.

    One pass over the graph gives those that belong to targets and edges. The same kernel on
    the reversed graph gives those that belong to sources.
    """

    name = "attention_backward"
    rows = "ssde-----dddd"
    schema = (
        f"{_OPERANDS}, Tensor grad, Tensor mean, Tensor peak, Tensor mass, bool for_edge) "
        "-> (Tensor, Tensor, Tensor, Tensor, Tensor)"
    )

    def fake(self, graph: Graph, *arguments: Any) -> tuple[Tensor, ...]:
        return self._allocate(arguments, torch.empty)

    def _allocate(self, arguments: Sequence[Any], new: Any) -> tuple[Tensor, ...]:
        value, key, query, edge, vector = arguments[:5]
        wanted = value, key, query, edge if arguments[-1] else None, vector
        return tuple(
            new(
                (0,) if x is None else x.shape,
                dtype=(value if x is None else x).dtype,
                device=value.device,
            )
            for x in wanted
        )

    def forward(self, graph: Graph, *arguments: Any) -> tuple[Tensor, ...]:
        *operands, dropout, kind, grad, mean, peak, mass, for_edge = arguments
        value, key, _, _, vector = operands[:5]
        grad_value, grad_key, grad_query, grad_edge, grad_vector = results = self._allocate(
            arguments, empty
        )
        if grad.numel() == 0 or value.numel() == 0:
            return tuple(result.zero_() for result in results)
        kernels = version("attention", value)
        stats = empty((*mean.shape[:2], 3), mean.dtype, mean.device)
        shared = *operands, threshold(dropout), gain(dropout), grad, mean, peak, mass, stats

        def reduce_into(
            segments: Segments,
            by_source: bool,
            outs: tuple[Tensor | None, ...],
            *others: Tensor | None,
        ) -> None:
            pairs = [(None, None) if out is None else (out, scratch(segments, out)) for out in outs]
            kernels.backward(segments, kind, by_source, *shared, *pairs[0], *pairs[1], *others)
            for out, pieces in pairs:
                if out is not None and pieces is not None:
                    sum_pieces(segments, pieces, out)

        segments = graph.segments()
        partial = (
            None
            if vector is None
            else mean.new_empty((kernels.num_programs(segments), *mean.shape[1:]))
        )
        reduce_into(segments, False, (grad_query, None), grad_edge if for_edge else None, partial)
        reduce_into(
            graph.reversed().segments(),
            True,
            (None if key is None else grad_key, grad_value),
            None,
            None,
        )
        if partial is not None:
            grad_vector.copy_(partial.sum(0))
        return results


attention = Attention()
attention_backward = AttentionBackward()
