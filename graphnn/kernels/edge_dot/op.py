"""The per-edge product operator. Its derivatives are `gather_sum`."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from graphnn.graph import Graph
from graphnn.kernels.base import Gradients, Operator
from graphnn.kernels.devices import version
from graphnn.kernels.gather.op import gather_sum, product_rule
from graphnn.runtime.memory import accumulator, empty


class EdgeDot(Operator):
    """out[e, h] = src_scale[j] * dst_scale[i] * a[j, h] . b[i, h] for each edge e = (j, i)

    Shapes: a [num_src, H, C]; b [num_dst, H, C]; out [E, H], in the accumulator's type.
    Scales and winners are optional, and as for `GatherSum`.
    """

    name = "edge_dot"
    schema = (
        "Tensor a, Tensor b, Tensor? src_scale, Tensor? dst_scale, "
        "Tensor? src_winner, Tensor? dst_winner) -> Tensor"
    )
    rows = "sdsdsd"
    per_head = (True, True, False, False, True, True)

    def fake(self, graph: Graph, *arguments: Any) -> Tensor:
        a = arguments[0]
        return a.new_empty((graph.num_edges, a.shape[1]), dtype=accumulator(a.dtype))

    def forward(self, graph: Graph, *arguments: Any) -> Tensor:
        a = arguments[0]
        out = empty((graph.num_edges, a.shape[1]), accumulator(a.dtype), a.device)
        if a.numel() == 0 or out.numel() == 0:
            return out.zero_()
        version("edge_dot", a).edge_dot(graph.segments(), *arguments, out=out)
        return out

    def backward(
        self, graph: Graph, saved: Sequence[Any], grad: Tensor, needed: Sequence[bool]
    ) -> Gradients:
        a, b, src_scale, dst_scale, src_winner, dst_winner = saved
        grad_a = grad_b = None
        if needed[0]:
            grad_a = gather_sum(
                graph.reversed(), b, grad, dst_scale, src_scale, dst_winner, src_winner, None
            )
        if needed[1]:
            grad_b = gather_sum(graph, a, grad, src_scale, dst_scale, src_winner, dst_winner, None)
        return grad_a, grad_b, None, None, None, None

    def jvp(self, graph: Graph, saved: Sequence[Any], tangents: Gradients) -> Tensor:
        a, b, *constants = saved
        return product_rule(lambda a, b: edge_dot(graph, a, b, *constants), (a, b), tangents)


edge_dot = EdgeDot()
