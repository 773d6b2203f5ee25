"""Programs and passes as text: what a tracer records, and what names a kernel on disk."""

import json
from functools import cache
from typing import Any

import torch

from graphnn.kernels.program.expression import COMPARISONS, Expr, in_order, make
from graphnn.kernels.program.operations import COMPOSITES, DERIVATIVES, ELEMENTARY
from graphnn.kernels.program.program import Input, Output, Program, Variable

_LEAVES = ("operand", "random", "variable", "saved", "constant", "edge", "first_edge")
_KNOWN = {*_LEAVES, *COMPOSITES, *DERIVATIVES, *ELEMENTARY, *COMPARISONS}
_KNOWN |= {"total", "largest", "smallest"}
_TYPES = (torch.float64, torch.float32, torch.bfloat16, torch.float16, torch.int32)
_TYPES_BY_NAME = {str(dtype): dtype for dtype in _TYPES}


def as_text(structure: Any) -> str:
    """JSON for nested tuples of expressions, types and plain values. Parts are listed once."""
    numbers: dict[Expr, int] = {}

    def encode(value: Any) -> Any:
        if not isinstance(value, Expr):
            return str(value)
        for x in in_order([value]):
            numbers.setdefault(x, len(numbers))
        return numbers[value]

    body = json.dumps(structure, default=encode)
    parts = [[x.op, [numbers[y] for y in x.operands], x.shape, x.detail, x.is_id] for x in numbers]
    return f"[{json.dumps(parts)}, {body}]"


@cache
def written(program: Program) -> str:
    return as_text((program.dtype, program.inputs, program.outputs, program.variables))


@cache
def read(text: str) -> Program:
    """The inverse of `written`. Only known operations and numbers reach a kernel's source."""
    parts, (dtype, inputs, outputs, variables) = json.loads(text)
    found: dict[int | None, Any] = {None: None}
    for at, (op, operands, shape, detail, is_id) in enumerate(parts):
        if op not in _KNOWN or (op == "constant" and type(detail) not in (int, float)):
            raise ValueError(f"this version of graphnn cannot run a program with {op!r}")
        found[at] = make(op, tuple(found[x] for x in operands), tuple(shape), detail, is_id)
    return Program(
        _TYPES_BY_NAME[dtype],
        tuple(Input(side, tuple(row), _TYPES_BY_NAME[kind]) for side, row, kind in inputs),
        tuple(
            Output(side, tuple(row), _TYPES_BY_NAME[kind], found[term], found[value], plus, name)
            for side, row, kind, term, value, plus, name in outputs
        ),
        tuple(Variable(*(found[x] for x in each)) for each in variables),
    )
