"""The same sums of expressions in plain torch, over one row per edge."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.kernels.edgewise import Edgewise
from graphnn.kernels.generated.expression import Expr, expanded, in_order


def evaluate(
    graph: Graph, program: Any, dtype: torch.dtype, arguments: Sequence[Any]
) -> tuple[Tensor, ...]:
    """For a program without a "max" output, as every derivative is."""
    steps = {"d": Edgewise(graph, True), "s": Edgewise(graph.reversed(), True)}
    options: Any = {"dtype": dtype, "device": graph.device}

    def read(x: Expr) -> Tensor:
        side, value = program.sides[x.detail], arguments[x.detail]
        if side == "n":
            return torch.full((1,), value, **options)
        value = steps[side].from_targets(value) if side in steps else value
        return value.reshape(1 if side == "p" else graph.num_edges, *x.shape)

    roots, values = [expanded(x) for x, _ in program.outputs], dict[Expr, Tensor]()
    for x in in_order(roots):
        operands = [values[each] for each in x.operands]
        if x.op == "operand":
            value = read(x)
        elif x.op == "won":
            ids = torch.arange(graph.num_edges, device=graph.device)
            value = read(x) == ids.view(-1, *[1] * len(x.shape))
        elif x.op == "constant":
            value = torch.full((1, *x.shape), x.detail, **options)
        elif x.op == "spread":
            value = operands[0].unsqueeze(-1).expand(-1, *x.shape)
        elif x.op == "sum":
            value = operands[0].sum(-1)
        elif x.op == "quick_exp":
            value = operands[0].exp()
        elif x.op == "where":
            value = torch.where(operands[0] > 0, operands[1], operands[2])
        else:
            value = getattr(torch, x.op)(*operands)
        values[x] = value.to(dtype)
    rows = [values[x].expand(graph.num_edges, *x.shape) for x in roots]
    return tuple(
        steps[sink].sum(each) if sink in steps else each.sum(0) if sink == "p" else each
        for each, (_, sink) in zip(rows, program.outputs, strict=True)
    )
