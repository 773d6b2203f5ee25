"""The per-relation product and its weight gradient, which are each other's derivatives."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from graphnn.graph import Graph
from graphnn.graph.relations import group_by_relation
from graphnn.kernels.cpu_only.linear.op import MIN_ELEMENTS, sum_rows
from graphnn.kernels.devices import uses_triton, version
from graphnn.kernels.operator import Gradients, Operator, Saved, readable, require_rows
from graphnn.runtime.interrupts import import_whole
from graphnn.runtime.memory import accumulator
from graphnn.runtime.modes import has_memory, is_plain_eager


class RelationProduct(Operator):
    """out[i, b] = bias[b] + sum over e = (j, i) of scale[e] * x[j, b] @ weight[relations[e]]

    Shapes: x [num_src, B, G K]; weight [R, G, K, M], a matrix for each of G groups of columns;
    relations and the constant scale [E]; bias [B, G M]; out [num_dst, B, G M]. The scale has the
    accumulator's type. It and the bias are optional.
    """

    name = "relation_product"
    schema = "Tensor x, Tensor weight, Tensor relations, Tensor? scale, Tensor? bias) -> Tensor"

    def check(self, graph: Graph, *arguments: Any) -> None:
        x, _, relations, scale, _ = arguments
        _require_rows(graph, x, relations, scale)

    def fake(self, graph: Graph, *arguments: Any) -> Tensor:
        x, weight = arguments[:2]
        return x.new_empty((graph.num_dst, x.shape[1], weight.shape[1] * weight.shape[3]))

    def forward(self, graph: Graph, *arguments: Any) -> Tensor:
        x, relations, scale, bias = map(readable, (arguments[0], *arguments[2:]))
        weight = arguments[1].resolve_neg()  # the kernels take it in any layout
        count, parts, inner, width = weight.shape
        if x.shape[2] != parts * inner:
            raise ValueError(f"{self.name} was traced for width {parts * inner}, not {x.shape[2]}")
        has_work = x.numel() and weight.numel() and relations.numel()
        if has_work and uses_triton(x.device):
            return version("relation", x).product(graph, relations, scale, x, weight, bias)
        wide = accumulator(x.dtype)
        groups = group_by_relation(graph, relations, count, max(x.shape[1], 1))
        if not has_work:
            out = self.fake(graph, *arguments)
            return out.zero_() if bias is None else out.copy_(bias)
        if bias is not None:
            bias = bias.to(wide).expand(x.shape[1], parts * width).contiguous()
        out = version("relation", x).product(groups, scale, x.to(wide), weight.to(wide), bias)
        return out.to(x.dtype)

    def save(
        self, ctx: Any, arguments: Sequence[Any], results: Any, needed: Sequence[bool]
    ) -> Saved:
        x, weight, relations, scale, _ = arguments
        kept = x if needed[1] else None, weight if needed[0] else None
        order = None
        if is_plain_eager() and weight.is_cpu and weight.numel() >= MIN_ELEMENTS:
            order = (
                None
                if weight.is_contiguous()
                else tuple(sorted(range(4), key=weight.stride, reverse=True))
            )
        return (*kept, relations, scale), (*weight.shape[:2], order)

    def backward(
        self, graph: Graph, saved: Saved, grads: Gradients, needed: Sequence[bool]
    ) -> Gradients:
        (x, weight, relations, scale), (count, parts, order) = saved
        grad_x = grad_weight = grad_bias = None
        grad = readable(grads[0])
        if needed[0]:
            grad_x = relation_product(graph.reversed(), grad, weight.mT, relations, scale, None)
        if needed[1]:
            grad_weight = relation_outer(graph, x, grad, relations, scale, count, parts)
            if (
                order
                and is_plain_eager()
                and has_memory(grad_weight)
                and not grad_weight.requires_grad
            ):
                # Autograd would otherwise bring it to the weight's layout, slowly.
                with_order = import_whole("graphnn.kernels.relation.cpu_weights").with_order
                grad_weight = with_order(grad_weight, order)
        if needed[4]:
            grad_bias = sum_rows(grad)
        return grad_x, grad_weight, None, None, grad_bias

    def jvp(self, graph: Graph, saved: Saved, tangents: Gradients) -> Tensor:
        x, weight, *constants = saved[0]
        return _product_rule(
            lambda a, b: relation_product(graph, a, b, *constants, None), (x, weight), tangents
        )


class RelationOuter(Operator):
    """out[r] = sum over e = (j, i) of relation r, and over b, of scale[e] * x[j, b].T @ y[i, b]

    Shapes as for `RelationProduct`, with y like its result and out like its weight.
    """

    name = "relation_outer"
    schema = (
        "Tensor x, Tensor y, Tensor relations, Tensor? scale, SymInt count, SymInt parts) -> Tensor"
    )

    def check(self, graph: Graph, *arguments: Any) -> None:
        x, y, relations, scale, _, _ = arguments
        _require_rows(graph, x, relations, scale)
        require_rows(graph, y, graph.num_dst)

    def fake(self, graph: Graph, *arguments: Any) -> Tensor:
        x, y, _, _, count, parts = arguments
        return x.new_empty((count, parts, x.shape[2] // parts, y.shape[2] // parts))

    def forward(self, graph: Graph, *arguments: Any) -> Tensor:
        x, y, relations, scale, count, parts = map(readable, arguments)
        if x.shape[1] != y.shape[1]:
            raise ValueError(f"{self.name} needs equal batches, not {x.shape[1]} and {y.shape[1]}")
        if not (x.numel() and y.numel() and relations.numel()):
            return self.fake(graph, *arguments).zero_()
        shape, wide = (count, parts, x.shape[2] // parts, y.shape[2] // parts), accumulator(x.dtype)
        if uses_triton(x.device):
            return version("relation", x).outer(graph, relations, scale, x, y, shape)
        groups = group_by_relation(graph, relations, count, x.shape[1])
        out = version("relation", x).outer(groups, scale, x.to(wide), y.to(wide), shape)
        return out.to(x.dtype).contiguous()

    def save(
        self, ctx: Any, arguments: Sequence[Any], results: Any, needed: Sequence[bool]
    ) -> Saved:
        return arguments[:4], arguments[4:]

    def backward(
        self, graph: Graph, saved: Saved, grads: Gradients, needed: Sequence[bool]
    ) -> Gradients:
        (x, y, *constants), grad = saved[0], readable(grads[0])
        return (
            relation_product(graph.reversed(), y, grad.mT, *constants, None) if needed[0] else None,
            relation_product(graph, x, grad, *constants, None) if needed[1] else None,
            *[None] * 4,
        )

    def jvp(self, graph: Graph, saved: Saved, tangents: Gradients) -> Tensor:
        (x, y, relations, scale), sizes = saved
        constants = relations, scale, *sizes
        return _product_rule(lambda a, b: relation_outer(graph, a, b, *constants), (x, y), tangents)


def _require_rows(graph: Graph, x: Tensor, *by_edge: Tensor | None) -> None:
    require_rows(graph, x, graph.num_src)
    for each in by_edge:
        require_rows(graph, each, graph.num_edges)


def _product_rule(bilinear: Any, values: tuple[Any, Any], tangents: Gradients) -> Tensor:
    """d f(a, b) = f(da, b) + f(a, db), leaving out absent tangents."""
    (a, b), (da, db) = values, tangents[:2]
    if da is None or db is None:
        return bilinear(a, db) if da is None else bilinear(da, b)
    return bilinear(da, b) + bilinear(a, db)


relation_product = RelationProduct()
relation_outer = RelationOuter()
