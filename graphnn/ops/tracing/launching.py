"""Hands the values of a plan to its generated kernels."""

from typing import Any

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.kernels.devices import FLOATS
from graphnn.kernels.edgewise import Edgewise
from graphnn.kernels.generated.op import evaluate as run_program
from graphnn.kernels.layout import align
from graphnn.ops.degree import degree_power
from graphnn.ops.reductions import Reduction, Softmax
from graphnn.ops.tracing.plans import Kernels, Plan
from graphnn.ops.tracing.terms import (
    DST,
    SRC,
    Term,
    replaced,
)
from graphnn.runtime.memory import reshaped


def as_argument(graph: Graph, x: Any, term: Term, shape: Any, dtype: torch.dtype) -> Any:
    if term.shape is None:
        return float(x)
    # The kernel does not check its bounds.
    count = {SRC: graph.num_src, DST: graph.num_dst}.get(term.side) or graph.num_edges
    if x.shape != ((count, *term.shape) if term.side else term.shape):
        raise ValueError(f"the message's {term.name} gave an unexpected shape, {list(x.shape)}")
    if shape is not None:
        aligned = (*[1] * len(shape), *term.shape)[len(term.shape) :]
        rows = x.shape[:1] if term.side else ()
        x = x.reshape(*rows, *aligned).expand(*rows, *shape)
    is_readable = x.dtype == dtype or (dtype == torch.float32 and x.dtype in FLOATS[2:])
    return x if is_readable else x.to(dtype)


def run_kernels(
    graph: Graph, plan: Plan, kernels: Kernels, reduce: Reduction | None, values: list[Any]
) -> Any:
    dtype = kernels.dtype
    if graph.device.type != "cpu":  # torch lets a scalar on the CPU meet any device
        values = [x if type(x) is float else x.to(graph.device) for x in values]
    if isinstance(reduce, Softmax):
        assert kernels.peak is not None
        with torch.no_grad():
            peak = run_program(graph, kernels.peak, dtype, values)[0]
        values.append(peak.clamp_(min=torch.finfo(dtype).min))
        if reduce.dropout:
            ones = peak.new_ones(graph.num_edges, *peak.shape[1:])
            values.append(Edgewise(graph, True).drop(ones, reduce.seed(peak), reduce.dropout))
        total, mass = run_program(graph, kernels.program, dtype, values)
        return _shaped(
            total * align(torch.where(mass == 0, 1.0, mass).reciprocal(), total), plan.result[1]
        )
    if reduce == "mean":
        values.append(degree_power(graph, -1.0, dtype))
    outs = run_program(graph, kernels.program, dtype, values)
    if reduce is None:
        remaining = iter(outs)
        return replaced(plan.result, lambda term: _shaped(next(remaining), term))
    return _shaped(0.0 - outs[0] if reduce == "min" else outs[0], plan.result)


def _shaped(out: Tensor, term: Term) -> Tensor:
    if out.shape[1:] != term.shape:
        out = reshaped(out, (out.shape[0], *term.shape))
    return out if out.dtype == term.dtype else out.to(term.dtype)
