"""The linear steps that end a message. Under a sum or a mean, they can be taken once per target."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from graphnn.graph import Graph
from graphnn.ops.degree import degree_power
from graphnn.ops.nodes.projection import project
from graphnn.ops.reductions.base import Reduction, align
from graphnn.ops.reductions.sums import MEAN
from graphnn.ops.tracing.joins import is_one_sided, joined_parts
from graphnn.ops.tracing.lowering import only_relabels
from graphnn.ops.tracing.terms import Term, call, evaluate

MOST_WIDTH = (
    2048  # of the rows that nodes hold so that edges need not. Beyond it, chunks are leaner
)
_MOST_GROWTH = 4  # of the rows that are summed, unless that lets a kernel take them


def tail_of(result: Term) -> list[Term]:
    """The steps that could follow the reduction, the last first."""
    steps = []
    while _is_linear(result) and not is_one_sided(result.args[0]):
        if math.prod(result.args[0].shape) > MOST_WIDTH:
            break
        steps.append(result)
        result = result.args[0]
    return steps


def _is_linear(term: Term) -> bool:
    if term.function is None or type(x := (*term.args, None)[0]) is not Term:
        return False
    if torch.float16 in (term.dtype, x.dtype) or not term.shape:  # a sum may leave its range
        return False
    if term.function is linear:  # one over a concatenation is better split
        are_shared = not any(each.side for each in term.operands()[1:])
        is_matrix = not term.kwargs and len(term.args[1].shape) == 2
        return are_shared and is_matrix and len(joined_parts(x)) == 1
    is_sum = term.name in ("sum", "mean") and term.dtype == x.dtype
    return is_sum or only_relabels(term, may_narrow=False)


def saves_a_product(tail: list[Term]) -> bool:
    last, first = tail[0], tail[-1]
    is_narrow = math.prod(first.args[0].shape) <= _MOST_GROWTH * math.prod(last.shape)
    return first.function is linear and is_narrow


def finish(
    tail: tuple[Term, ...], out: Tensor, inputs: list[Any], graph: Graph, reduction: Reduction
) -> Tensor:
    """The steps of the `tail`, on `out` [num_dst, ...], the reduction of what they take."""
    for step in reversed(tail):
        known = {step.args[0]: out}
        if step.function is not linear:
            out = call(step.function, step.args, step.kwargs, known.__getitem__)
            continue
        weight, *biases = (evaluate(x, inputs, known) for x in step.operands()[1:])
        out = project(out, weight)
        for bias in biases:  # which each of a target's messages has
            count = degree_power(graph, 1.0, bias.dtype)
            count = count.clamp(max=1) if reduction == MEAN else count
            out = torch.addcmul(out, align(count, out), bias).to(step.dtype)
    return out
