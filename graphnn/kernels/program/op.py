"""The one operator that runs every program, as `evaluate(graph, program, *inputs)`."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch._C._functorch import is_legacy_batchedtensor

from graphnn.graph import Graph
from graphnn.kernels.cpu_only.linear.op import sum_rows
from graphnn.kernels.operator import Gradients, Operator, Saved, require_rows
from graphnn.kernels.program import program as programs
from graphnn.kernels.program import reference, text
from graphnn.kernels.program.expression import in_order, positions_in
from graphnn.kernels.program.launching import count, launch
from graphnn.kernels.program.program import NUMBER, SHARED, Program


class _Evaluate(Operator):
    name = "evaluate"
    schema = "str program, Tensor[] tensors, float[] numbers) -> Tensor[]"

    def forward(self, graph: Graph, *arguments: Any) -> tuple[Tensor, ...]:
        return launch(graph, arguments[0], arguments[1:])

    def fake(self, graph: Graph, *arguments: Any) -> list[Tensor]:
        shapes = [
            (row if side == SHARED else (count(graph, side), *row), dtype)
            for side, row, dtype, *_ in arguments[0].outputs
        ]
        return [torch.empty(shape, dtype=dtype, device=graph.device) for shape, dtype in shapes]

    def check(self, graph: Graph, *arguments: Any) -> None:
        program, *inputs = arguments
        for at in _read_by(program)[0]:
            x, (side, row, dtype) = inputs[at], program.inputs[at]
            if side != SHARED:
                require_rows(graph, x, count(graph, side))
            found = x.shape if side == SHARED else x.shape[1:]
            if found != row or x.dtype != dtype or x.device != graph.device:
                raise ValueError(
                    f"this was traced for rows of {list(row)} and {dtype} on {graph.device}, "
                    f"not of {list(found)} and {x.dtype} on {x.device}"
                )

    def to_schema(self, arguments: Sequence[Any]) -> Sequence[Any]:
        program, *inputs = arguments
        return text.written(program), *([inputs[at] for at in ats] for ats in _read_by(program))

    def from_schema(self, recorded: Sequence[Any]) -> Sequence[Any]:
        program = text.read(recorded[0])
        inputs: list[Any] = [None] * len(program.inputs)
        for positions, values in zip(_read_by(program), recorded[1:], strict=True):
            for at, value in zip(positions, values, strict=True):
                inputs[at] = value
        return program, *inputs

    def save(
        self, ctx: Any, arguments: Sequence[Any], results: Any, needed: Sequence[bool]
    ) -> Saved:
        program, values = arguments[0], [*arguments[1:]]
        for at in program.saved_at:
            values.append(results[at])
        if program.constants_at:
            ctx.mark_non_differentiable(*[results[at] for at in program.constants_at])
        tensors, numbers = _kept(program, needed[1:])
        return [values[at] for at in tensors], (program, needed[1:], [values[at] for at in numbers])

    def backward(
        self, graph: Graph, saved: Saved, grads: Gradients, needed: Sequence[bool]
    ) -> Gradients:
        program, needed = saved[1][0], needed[1:]
        derivative, positions = programs.backward(program, _are_given(grads), needed)
        found: list[Any] = [None] * len(needed)
        if positions:
            results = self._derive(graph, derivative, saved, grads)
            for at, result in zip(positions, results, strict=True):
                found[at] = result
        for output, grad in zip(program.outputs, grads, strict=True):
            if output.plus is not None and grad is not None and needed[output.plus]:
                is_shared = program.inputs[output.plus].side == SHARED != output.side
                found[output.plus] = sum_rows(grad) if is_shared else grad
        return None, *found

    def jvp(self, graph: Graph, saved: Saved, tangents: Gradients) -> Any:
        program, tangents = saved[1][0], tangents[1:]
        derivative = programs.forward_mode(program, _are_given(tangents))
        results = iter(self._derive(graph, derivative, saved, tangents))
        return tuple(None if output.term is None else next(results) for output in program.outputs)

    def _derive(self, graph: Graph, derivative: Program, saved: Saved, seeds: Gradients) -> Any:
        given = [seed for seed in seeds if seed is not None]
        return self.on_gradients(graph, derivative, _restored(saved), given)

    def on_gradients(self, graph: Graph, program: Program, inputs: Any, grads: Any) -> Any:
        """A call within a backward pass, which may have been given a batch of `grads`."""
        if any(map(is_legacy_batchedtensor, grads)):  # their vmap cannot take a list of tensors
            return reference.evaluate(graph, program, [*inputs, *grads])
        return self(graph, program, *inputs, *grads)

    def vmap(self, graph: Graph, size: int, dims: Sequence[Any], *arguments: Any) -> Any:
        program, *inputs = arguments
        if any(x.op == "random" for x in in_order(program.roots())):  # it goes by position
            return super().vmap(graph, size, dims, *arguments)
        stacked = []
        for at, (x, dim, layout) in enumerate(zip(inputs, dims[1:], program.inputs, strict=True)):
            stacked.append(
                x is not None and (dim is not None or layout.row.count(1) < len(layout.row))
            )
            if stacked[-1]:
                x = x.expand(size, *x.shape) if dim is None else x
                inputs[at] = x.movedim(dim or 0, 0 if layout.side == SHARED else 1)
        results = self(graph, programs.batched(program, size, tuple(stacked)), *inputs)
        return results, tuple(0 if output.side == SHARED else 1 for output in program.outputs)


def _are_given(grads: Gradients) -> tuple[bool, ...]:
    return tuple([grad is not None for grad in grads])


@cache
def _read_by(program: Program) -> tuple[list[int], list[int]]:
    """The positions of the tensors that the program reads, and of the numbers."""
    pluses = {output.plus for output in program.outputs if output.plus is not None}
    read = sorted({*positions_in(program.roots()), *pluses})
    is_number = [each.side == NUMBER for each in program.inputs]
    return [at for at in read if not is_number[at]], [at for at in read if is_number[at]]


@cache
def _kept(program: Program, needed: tuple[bool, ...]) -> tuple[list[int], list[int]]:
    """`_read_by` its derivatives, among its inputs and saved outputs."""
    derivative, _ = programs.backward(program, (True,) * len(program.outputs), needed)
    tensors, numbers = _read_by(derivative)
    return [at for at in tensors if at < len(program.inputs) + len(program.saved_at)], numbers


def _restored(saved: Saved) -> list[Any]:
    """The inputs and the saved outputs, with None for those that were not kept."""
    tensors, (program, needed, numbers) = saved
    values: list[Any] = [None] * (len(program.inputs) + len(program.saved_at))
    for positions, kept in zip(_kept(program, needed), (tensors, numbers), strict=True):
        for at, value in zip(positions, kept, strict=True):
            values[at] = value
    return values


evaluate = _Evaluate()
