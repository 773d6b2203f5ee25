"""Computes what leaves the edges, and hands it to a plan's kernel."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch

from graphnn.graph import Graph
from graphnn.kernels.devices import FLOATS
from graphnn.kernels.operator import is_recorded
from graphnn.kernels.program.launching import fits
from graphnn.kernels.program.op import evaluate as run_program
from graphnn.kernels.program.program import SHARED, Input, Program
from graphnn.ops.checks import check_plus
from graphnn.ops.tracing.leaves import as_input
from graphnn.ops.tracing.plans import Kernel, NodeWork, Plan, with_plus
from graphnn.ops.tracing.stages import Evaluation
from graphnn.ops.tracing.terms import SRC, Term
from graphnn.ops.unused_nodes import with_used_rows
from graphnn.runtime.modes import is_plain_eager, is_tracing

if TYPE_CHECKING:
    from graphnn.ops.routes.call import Call


def run_kernel(
    call: "Call", plan: Plan, inputs: list[Any], known: dict[Term, Any] | None = None
) -> Any:
    """The call's result, or why there is no kernel for it.

    A chunk has no `inputs`, and has instead the kernel's hoisted terms among those `known`.
    """
    graph, kernel, plus = call.graph, plan.kernel, call.plus
    if kernel is None:
        return plan.obstacle
    program = kernel.program
    if not fits(program, graph.device):
        return "its rows are too wide for this device's kernels"
    if kernel.positions is not None and known is None:
        values = [inputs[at] for at in kernel.positions]
    else:
        if known is None:
            inputs, known = _on_used_nodes(graph, kernel.node_work, inputs), {}
        evaluation = Evaluation(graph, inputs, known)
        values = [
            as_input(graph, evaluation.of(leaf.term), leaf, layout)
            for leaf, layout in zip(kernel.leaves, program.inputs, strict=False)
        ]
    if is_tracing():
        program = _with_symbols_as_tensors(program, values, graph.device)
    values += plan.reduction.inputs(graph.device)
    adds_plus = plus is not None and plan.reduction.takes_plus
    if plus is not None and adds_plus:
        _, row, dtype, *_ = program.outputs[0]
        check_plus(graph, plus, (graph.num_dst, *row))
        values.append(plus if plus.dtype in FLOATS else plus.to(dtype))
        program = with_plus(program, plus.dim() == len(row), values[-1].dtype)
    if program.saved_at and not is_recorded(values) and is_plain_eager():
        program = program.without_saved
    results = run_program(graph, program, *values)
    out = plan.reduction.finish(results[: len(results) - len(program.saved_at)], plan.result)
    return out if adds_plus else call.with_plus(out)


def hoisted_values(graph: Graph, plan: Plan | Kernel, inputs: list[Any]) -> list[Any]:
    evaluation = Evaluation(graph, _on_used_nodes(graph, plan.node_work, inputs), {})
    return [evaluation.of(term) for term in plan.hoisted]


def _with_symbols_as_tensors(program: Program, values: list[Any], device: torch.device) -> Program:
    """A number that a tracer leaves free, such as a size, would otherwise be fixed in its graph."""
    inputs = [*program.inputs]
    for at, x in enumerate(values):
        if isinstance(x, torch.SymInt | torch.SymFloat):
            values[at] = torch.ones((), dtype=program.dtype, device=device).mul(x)  # type: ignore[arg-type]
            inputs[at] = Input(SHARED, (), program.dtype)
    return program if inputs == [*program.inputs] else replace(program, inputs=(*inputs,))


def _on_used_nodes(graph: Graph, work: NodeWork, inputs: list[Any]) -> list[Any]:
    """The inputs, with each node that has no edge standing in for one that has.

    Work that left the edges would otherwise see such nodes, where it may be undefined: the root
    of a degree of zero, whose gradient would be zero times infinity, or the embedding of an id -1.
    """
    if not (torch.is_grad_enabled() or work.may_raise):
        return inputs
    inputs = [*inputs]
    for term in work.inputs:
        side = graph.reversed() if term.side == SRC else graph
        inputs[term.position] = with_used_rows(side, inputs[term.position])
    return inputs
