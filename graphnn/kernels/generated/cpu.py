"""The Numba template. Every value of an edge is a tile."""

import math
from functools import cache, partial
from typing import Any

import torch

from graphnn.graph.csr import Segments
from graphnn.kernels.cpu_tiles import lookahead
from graphnn.kernels.generated.expression import Expr, Shape, in_order
from graphnn.kernels.generated.source import Pass, Spelling, indented, statements
from graphnn.runtime import simd, simd_math
from graphnn.runtime.jit import Body, Kernel

_TEMPLATE = """
def body(task, tasks, offsets, rows, slots, neighbours, edges, last, num_rows, {arguments}):
{once}
    for segment in range(tasks[task], tasks[task + 1]):
        i = rows[segment]
{per_row}
        for k in range(offsets[segment], offsets[segment + 1]):
            j, e = neighbours[k], edges[k]
{per_edge}
        to = i if slots[segment] < 0 else num_rows + slots[segment]
{finish}
"""
_ROWS = {"d": "i", "s": "j", "e": "e", "p": "0"}


def _tile(shape: Shape, kind: str = "F") -> str:
    return "_".join(map(str, (kind, *(1, 1, *shape)[-2:])))


def _at(pointer: str, row: str, shape: Shape) -> str:
    return f"{pointer}, {row} * {math.prod(shape)}, {math.prod(shape)}"


def _load(x: Expr, side: str) -> str:
    if side == "n":
        return f"full({_tile(())}, a{x.detail})"
    place = _at(f"a{x.detail}", _ROWS[side], x.shape)
    if x.op == "won":
        return f"load({_tile(x.shape, 'I')}, {place}) == e"
    return f"load({_tile(x.shape)}, {place})"


def _full(value: str, shape: Shape) -> str:
    return f"full({_tile(shape)}, {value})"


_SPELLING = Spelling(_load, _full, _full, lambda value, shape: f"part_sums({value})", "")


@cache
def _source(step: Pass) -> tuple[str, tuple[Shape, ...]]:
    lines, values = statements(step, _SPELLING)
    parts = in_order(x for x, _ in step.outputs)
    ahead, finish, outs = [], [], []
    for x in parts:
        if x.op in ("operand", "won") and (side := step.sides[x.detail]) in "se":
            size, ids = math.prod(x.shape), "neighbours" if side == "s" else "edges"
            row = f"{ids}[min(k + {lookahead(size)}, last)]"
            ahead.append(f"prefetch({_tile(x.shape)}, a{x.detail}, {row} * {size})")
    for n, ((x, sink), value) in enumerate(zip(step.outputs, values, strict=True)):
        outs.append(f"out{n}")
        if sink == "e":
            lines["e"].append(f"store({value}, {_at(f'out{n}', 'e', x.shape)})")
            continue
        finish.append(f"store(t{n}, {_at(f'out{n}', 'to', x.shape)})")
        lines["d"].append(f"t{n} = {_full('0.0', x.shape)}")
        if sink == "d":
            lines["e"].append(f"t{n} += {value}")
            continue
        outs.append(f"winner{n}")
        finish.append(f"store(w{n}, {_at(f'winner{n}', 'to', x.shape)})")
        lines["d"].append(f"w{n} = full({_tile(x.shape, 'I')}, -1)")
        lines["e"] += [  # the first of equals wins, and so does the first NaN
            f"stays{n} = (w{n} >= 0) & ((t{n} >= {value}) ^ (t{n} == t{n}) ^ (w{n} >= 0))",
            f"t{n}, w{n} = where(stays{n}, t{n}, {value}), where(stays{n}, w{n}, e)",
        ]
    text = _TEMPLATE.format(
        arguments=", ".join([*(f"a{n}" for n in range(len(step.sides))), *outs]),
        once=indented(1, lines["p"]),
        per_row=indented(2, lines["d"]),
        per_edge=indented(3, ahead + lines["e"]),
        finish=indented(2, finish),
    )
    return text, tuple(sorted({(), *(x.shape for x in parts)}))


@partial(Kernel, is_private=True)
def _generated(source: str, shapes: tuple[Shape, ...], dtype: torch.dtype) -> Body:
    scope: dict[str, Any] = {**vars(simd), **simd_math.FUNCTIONS, "INFINITY": math.inf}
    for shape in shapes:
        for kind, element in (("F", dtype), ("I", torch.int32)):
            scope[_tile(shape, kind)] = simd.Tile(element, *(1, 1, *shape)[-2:])
    exec(source, scope)  # written above from operation names and sizes, never from a user's text
    return scope["body"]


def run(step: Pass, segments: Segments, dtype: torch.dtype, num_rows: int, *operands: Any) -> None:
    sizes = segments.edge.shape[0] - 1, num_rows
    _generated(
        (*_source(step), dtype), segments.num_tasks, segments.tasks, *segments.arrays, *sizes,
        *operands,
    )  # fmt: skip
