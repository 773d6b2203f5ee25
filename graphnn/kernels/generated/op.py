"""Runs a program of expressions over a graph. Its gradient is another program."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.kernels.cpu_only.linear.op import sum_rows
from graphnn.kernels.devices import version
from graphnn.kernels.gather.op import extreme_pieces, sum_pieces
from graphnn.kernels.generated import reference
from graphnn.kernels.generated.expression import Expr, gradients, operand, where, won
from graphnn.kernels.generated.source import Pass
from graphnn.runtime.memory import empty
from graphnn.runtime.modes import has_memory, is_plain_eager

MAX_WIDTH = 1024
"""The most numbers in a value, which is held whole in registers or on the stack."""
_REVERSED = str.maketrans("sd", "ds")


class Program(NamedTuple):
    """`Pass`, but an output may also be summed at the source ("s") or over all edges ("p").

    A "max" output is followed, among the results, by the edge that won each number or -1.
    """

    sides: str
    outputs: tuple[tuple[Expr, str], ...]


def evaluate(
    graph: Graph, program: Program, dtype: torch.dtype, arguments: Sequence[Any]
) -> tuple[Tensor, ...]:
    """The results in `dtype`, each shaped [rows, *shape of its expression].

    The graph must have an edge. Each tensor must have its side's rows and its expression's size,
    and be of `dtype` or, for float32, a half type.
    """
    # A gradient may be batched, or may be taken under a transform that the forward pass was not.
    if not (is_plain_eager() and all(type(x) is float or has_memory(x) for x in arguments)):
        return reference.evaluate(graph, program, dtype, arguments)
    if torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in arguments):
        return _Evaluate.apply(graph, program, dtype, *arguments)
    return launch(graph, program, dtype, arguments)


@cache
def _passes(program: Program) -> list[tuple[Pass, bool, list[int]]]:
    """Each pass, whether it is on the reversed graph, and the outputs that it gives."""
    sinks = [sink for _, sink in program.outputs]
    # Edges and parameters can be served from either side, so they join a pass that must run.
    main = "s" if "s" in sinks and not {"d", "max"} & set(sinks) else "d"
    owners = [{"s": "s", "d": "d", "max": "d"}.get(sink, main) for sink in sinks]
    found = []
    for owner in sorted(set(owners)):
        chosen = [at for at, each in enumerate(owners) if each == owner]
        outputs = [program.outputs[at] for at in chosen]
        sides = program.sides.translate(_REVERSED) if owner == "s" else program.sides
        step = Pass(sides, tuple((x, "d" if sink in "sp" else sink) for x, sink in outputs))
        found.append((step, owner == "s", chosen))
    return found


def launch(
    graph: Graph, program: Program, dtype: torch.dtype, arguments: Sequence[Any]
) -> tuple[Tensor, ...]:
    """`evaluate`, with no derivative recorded."""
    arguments = [x if type(x) is float else x.resolve_neg().contiguous() for x in arguments]
    results: list[Any] = [None] * len(program.outputs)
    for step, is_reversed, chosen in _passes(program):
        side = graph.reversed() if is_reversed else graph
        segments, count = side.segments(), side.num_dst
        outs = []
        for x, sink in step.outputs:  # the pieces of hubs go after the rows
            shape = graph.num_edges if sink == "e" else count + segments.num_slots, *x.shape
            types = (dtype, torch.int32) if sink == "max" else (dtype,)
            outs.append([empty(shape, each, graph.device) for each in types])
        with nullcontext() if outs[0][0].is_cpu else torch.cuda.device_of(outs[0][0]):
            flat = [out for group in outs for out in group]
            version("generated", flat[0]).run(step, segments, dtype, count, *arguments, *flat)
            for at, (_, sink), group in zip(chosen, step.outputs, outs, strict=True):
                if sink != "e" and segments.hubs is not None:
                    _join_pieces(segments, count, *group)
                results[at] = [sum_rows(group[0])] if program.outputs[at][1] == "p" else group
    return tuple(out for group in results for out in group)


def _join_pieces(segments: Any, count: int, out: Tensor, winner: Tensor | None = None) -> None:
    if winner is None:
        sum_pieces(segments, out[count:], out)
    else:
        extreme_pieces(segments, out[count:], 1.0, out, winner)
        hubs = segments.hubs.row
        winner[hubs] = winner[count:].gather(0, winner[hubs].long())
        winner.resize_(count, *winner.shape[1:])
    out.resize_(count, *out.shape[1:])


@cache
def _derivative(
    program: Program, given: tuple[bool, ...], needed: tuple[bool, ...]
) -> tuple[Program, list[int]]:
    """The program that also takes the `given` gradients, and the arguments that it answers for."""
    sides, seeds, results = program.sides, [], iter(given)
    for x, sink in program.outputs:
        is_given, grad = next(results), operand(len(sides), x.shape)
        if sink == "max":
            next(results)
            grad = where(won(len(sides) + 1, x.shape), grad, 0)
        if is_given:
            sides += "dd" if sink == "max" else sink
            seeds.append((x, grad))
    found = {at: grad for at, grad in sorted(gradients(seeds).items()) if needed[at]}
    return Program(sides, tuple((grad, sides[at]) for at, grad in found.items())), list(found)


class _Evaluate(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, graph: Graph, program: Program, dtype: torch.dtype, *arguments: Any
    ) -> Any:
        results = launch(graph, program, dtype, arguments)
        winners = [out if out.dtype == torch.int32 else None for out in results]
        ctx.call = graph, program, dtype, [x if type(x) is float else None for x in arguments]
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*(None if type(x) is float else x for x in arguments), *winners)
        return results

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        (graph, program, dtype, numbers), saved = ctx.call, ctx.saved_tensors
        arguments = [number if x is None else x for number, x in zip(numbers, saved, strict=False)]
        winners = [*saved[len(numbers) + 1 :], None]
        extra = [
            x for pair in zip(grads, winners, strict=True) if pair[0] is not None for x in pair
        ]
        given = tuple(grad is not None for grad in grads)
        derivative, positions = _derivative(program, given, ctx.needs_input_grad[3:])
        found: list[Tensor | None] = [None] * len(arguments)
        if positions:
            results = evaluate(
                graph, derivative, dtype, [*arguments, *(x for x in extra if x is not None)]
            )
            for at, grad in zip(positions, results, strict=True):
                found[at] = grad.reshape(arguments[at].shape)
        return None, None, None, *found
