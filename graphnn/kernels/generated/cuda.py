"""The Triton template. A program owns one segment, and each value has an axis of edges first."""

import hashlib
import linecache
import math
from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl

from graphnn.graph.csr import Segments
from graphnn.kernels.cuda_tiles import (
    KEEP_REGISTERS,
    accumulator_type,
    block_shape,
    read_edges,
    read_segment,
)
from graphnn.kernels.generated.expression import Expr, Shape, in_order
from graphnn.kernels.generated.source import Pass, Spelling, indented, statements

NONE = tl.constexpr(2**31 - 1)
# By default NVIDIA's logarithm and root take the smallest numbers for zero, unlike torch's.
KEEP_DENORMALS = {} if torch.version.hip else {"enable_reflect_ftz": False}
_TEMPLATE = """
def _generated(
    offsets, rows, slots, neighbours, edges, num_rows, {arguments},
    ACC: tl.constexpr, BLOCK_EDGES: tl.constexpr,
):
    start, stop, i, slot = read_segment(offsets, rows, slots)
    to = tl.where(slot < 0, i, num_rows + slot)
{once}
    while start < stop:
        real, j, e = read_edges(neighbours, edges, start, stop, BLOCK_EDGES)
{per_edge}
        start += BLOCK_EDGES
{finish}
"""


def _block(shape: Shape, first: str = "BLOCK_EDGES") -> str:
    return f"({', '.join([first, *(str(triton.next_power_of_2(size)) for size in shape)])},)"


def _name(shape: Shape) -> str:
    return "".join(f"_{size}" for size in shape)


def _along(ids: str, shape: Shape) -> str:
    """A vector with a number per edge, shaped to go with a value."""
    return f"{ids}[:{', None' * len(shape)}]" if shape else ids


def _columns(shape: Shape) -> list[str]:
    """The offsets within a row of this shape, and which of them exist; both [1, *block]."""
    offsets, inside = [f"tl.zeros({_block(shape, '1')}, tl.int32)"], []
    for axis, size in enumerate(shape):
        index = ", ".join(":" if at == axis + 1 else "None" for at in range(len(shape) + 1))
        positions = f"tl.arange(0, {triton.next_power_of_2(size)})[{index}]"
        offsets.append(f"{positions} * {math.prod(shape[axis + 1 :])}")
        inside.append(f"({positions} < {size})")
    name = _name(shape)
    return [
        f"columns{name} = {' + '.join(offsets)}",
        f"inside{name} = {' & '.join([f'(columns{name} >= 0)', *inside])}",
    ]


def _place(pointer: str, row: str, shape: Shape) -> tuple[str, str]:
    name, is_per_edge = _name(shape), row in "je"
    rows = _along(row, shape) if is_per_edge else row
    mask = f"inside{name} & {_along('real', shape)}" if is_per_edge else f"inside{name}"
    return f"{pointer} + {rows} * {math.prod(shape)} + columns{name}", mask


def _load(x: Expr, side: str) -> str:
    if side == "n":
        return f"tl.full((BLOCK_EDGES,), a{x.detail}, ACC)"
    address, mask = _place(f"a{x.detail}", {"d": "i", "s": "j", "e": "e", "p": "0"}[side], x.shape)
    value = f"tl.broadcast_to(tl.load({address}, {mask}, other=0), {_block(x.shape)})"
    return f"{value} == {_along('e', x.shape)}" if x.op == "won" else f"{value}.to(ACC)"


_SPELLING = Spelling(
    _load,
    lambda value, shape: f"tl.full({_block(shape)}, {value}, ACC)",
    lambda value, shape: f"tl.broadcast_to(tl.expand_dims({value}, -1), {_block(shape)})",
    lambda value, shape: f"tl.sum(tl.where(inside{_name(shape)}, {value}, 0.0), {len(shape)})",
    "tl.",
)


@triton.jit
def _best_of_lanes(best, ids):
    """Each lane has its own first best; ids rise along a row, so the least id is the first."""
    ids = tl.where(ids < 0, NONE, ids)
    first_nan = tl.min(tl.where(best != best, ids, NONE), 0, keep_dims=True)
    top = tl.max(tl.where((best != best) | (ids == NONE), -float("inf"), best), 0, keep_dims=True)
    first = tl.min(tl.where(best == top, ids, NONE), 0, keep_dims=True)
    first = tl.where(first_nan == NONE, first, first_nan)
    top = tl.where(first_nan == NONE, top, float("nan"))
    return tl.where(first == NONE, 0.0, top), tl.where(first == NONE, -1, first)


@cache
def _kernel(step: Pass) -> tuple[Any, int]:
    """The kernel, and the numbers in its widest value."""
    lines, values = statements(step, _SPELLING)
    shapes = sorted({x.shape for x in in_order(x for x, _ in step.outputs)})
    finish, outs = [], []

    def store(pointer: str, row: str, value: str, shape: Shape) -> str:
        address, mask = _place(pointer, row, shape)
        outs.append(pointer)
        return f"tl.store({address}, {value}, {mask})"

    for n, ((x, sink), value) in enumerate(zip(step.outputs, values, strict=True)):
        real = _along("real", x.shape)
        if sink == "e":
            lines["e"].append(store(f"out{n}", "e", value, x.shape))
            continue
        lines["d"].append(f"t{n} = tl.zeros({_block(x.shape)}, ACC)")
        if sink == "d":
            lines["e"].append(f"t{n} += tl.where({real}, {value}, 0.0)")
            finish.append(store(f"out{n}", "to", f"tl.sum(t{n}, 0, keep_dims=True)", x.shape))
            continue
        lines["d"].append(f"w{n} = tl.full({_block(x.shape)}, -1, tl.int32)")
        lines["e"] += [
            f"wins{n} = {real} & ((w{n} < 0) | ((t{n} == t{n}) & ~(t{n} >= {value})))",
            f"t{n} = tl.where(wins{n}, {value}, t{n})",
            f"w{n} = tl.where(wins{n}, {_along('e', x.shape)}.to(tl.int32), w{n})",
        ]
        finish.append(f"top{n}, first{n} = _best_of_lanes(t{n}, w{n})")
        finish += [
            store(f"{to}{n}", "to", f"{v}{n}", x.shape)
            for to, v in (("out", "top"), ("winner", "first"))
        ]
    names = [f"a{n}" + ": tl.float64" * (side == "n") for n, side in enumerate(step.sides)]
    text = _TEMPLATE.format(
        arguments=", ".join(names + outs),
        once=indented(1, [line for s in shapes for line in _columns(s)] + lines["p"] + lines["d"]),
        per_edge=indented(2, lines["e"]),
        finish=indented(1, finish),
    )
    text = text.replace("INFINITY", 'float("inf")').replace("tl.quick_exp", "tl.exp")
    # Triton reads a kernel's source, and keys its own cache on disk by it.
    file = f"<graphnn {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    scope = {"__name__": __name__, "tl": tl, "_best_of_lanes": _best_of_lanes}
    scope |= {"read_segment": read_segment, "read_edges": read_edges}
    exec(compile(text, file, "exec"), scope)
    widest = max(math.prod(map(triton.next_power_of_2, shape)) for shape in shapes)
    return triton.jit(scope["_generated"]), widest


def run(step: Pass, segments: Segments, dtype: torch.dtype, num_rows: int, *operands: Any) -> None:
    kernel, widest = _kernel(step)
    kernel[segments.row.shape[0],](
        *segments.arrays, num_rows, *operands, accumulator_type(dtype),
        **block_shape(segments, widest, per_thread=4), **KEEP_REGISTERS, **KEEP_DENORMALS,
    )  # fmt: skip
