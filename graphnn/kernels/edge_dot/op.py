"""The per-edge product operator. Its derivatives are `gather_sum`."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from torch import Tensor

from graphnn.graph import Graph
from graphnn.kernels.devices import version
from graphnn.kernels.gather.op import gather_sum, product_rule
from graphnn.kernels.generated.expression import operand, sum_last
from graphnn.kernels.generated.op import MAX_WIDTH, Program, launch
from graphnn.kernels.operator import Gradients, Operator
from graphnn.runtime.memory import accumulator, empty

# A kernel generated for the row's shape is about twice as fast, but must first be compiled.
MIN_GENERATED_EDGES = 1 << 17


@cache
def _program(shape: tuple[int, ...], has_src_scale: bool, has_dst_scale: bool) -> Program:
    sides = "sd" + "s" * has_src_scale + "d" * has_dst_scale
    dot = sum_last(operand(0, shape) * operand(1, shape))
    for position in range(2, len(sides)):
        dot = dot * operand(position, ())
    return Program(sides, ((dot, "e"),))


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
        a, b, *scales, src_winner, dst_winner = arguments
        is_large = graph.num_edges >= MIN_GENERATED_EDGES and 0 < a.shape[1:].numel() <= MAX_WIDTH
        if is_large and src_winner is None and dst_winner is None:
            program = _program(tuple(a.shape[1:]), *(scale is not None for scale in scales))
            given = [a, b, *(scale for scale in scales if scale is not None)]
            return launch(graph, program, accumulator(a.dtype), given)[0]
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
