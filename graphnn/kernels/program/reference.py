"""A program without variables in plain torch, over one row per edge. Every derivative is one."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.kernels.dropout.reference import random_bits
from graphnn.kernels.program.expression import Expr, in_order
from graphnn.kernels.program.operations import expanded
from graphnn.kernels.program.program import EDGE, NUMBER, SHARED, SOURCE, TARGET, Program


def evaluate(graph: Graph, program: Program, inputs: Sequence[Any]) -> tuple[Tensor, ...]:
    ends = dict(zip((SOURCE, TARGET), graph.edge_index, strict=True))
    count, device = graph.num_edges, graph.device

    def leaf(x: Expr) -> Tensor:
        if x.op == "constant":
            dtype = torch.int32 if x.is_id else program.dtype
            return torch.full((1, *x.shape), x.detail, dtype=dtype, device=device)
        if x.op == "edge":
            return torch.arange(count, device=device)
        given, side = inputs[x.detail], program.inputs[x.detail].side
        if x.op == "random":
            positions = torch.arange(count * torch.Size(x.shape).numel(), device=device)
            return random_bits(positions, given[0], given[1]).view(count, *x.shape)
        if side == NUMBER:
            return torch.full((1,), given, dtype=program.dtype, device=device)
        rows = given.index_select(0, ends[side]) if side in ends else given
        return rows.reshape(1 if side == SHARED else count, *x.shape)

    terms = [expanded(output.term) for output in program.outputs if output.term is not None]
    values: dict[Expr, Tensor] = {}
    for x in in_order(terms):
        value = _operation(x, *(values[each] for each in x.operands)) if x.operands else leaf(x)
        values[x] = value if x.is_id else value.to(program.dtype)
    results: list[Tensor] = []
    for term, output in zip(terms, program.outputs, strict=True):
        out = values[term].expand(count, *term.shape).reshape(count, *output.row)
        if output.side in ends:
            rows = graph.num_src if output.side == SOURCE else graph.num_dst
            out = out.new_zeros(rows, *output.row).index_add(0, ends[output.side], out)
        elif output.side != EDGE:
            out = out.sum(0)
        out = out if output.plus is None else out + inputs[output.plus]
        results.append(out.to(output.dtype).contiguous())
    return tuple(results)


def _operation(x: Expr, first: Tensor, *others: Any) -> Tensor:
    if x.op == "spread":
        new_axes = len(x.shape) + 1 - first.dim()
        return first.reshape(*first.shape, *[1] * new_axes).expand(-1, *x.shape)
    if x.op == "sum":
        return first.sum(tuple(range(len(x.shape) + 1, first.dim())))
    if x.op == "where":
        return torch.where(first > 0, others[0], others[1])
    return getattr(torch, "exp" if "exp" in x.op else x.op)(first, *others)
