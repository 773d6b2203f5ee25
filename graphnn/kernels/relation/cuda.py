"""Triton versions, in three steps with no atomics.

Generated kernels sum the sources of each pair, and at the end the pairs of each target, so hubs are
cut as everywhere. Between them, a program multiplies a block of one relation's pairs.
"""

from functools import cache
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from graphnn.graph import Graph
from graphnn.graph.pairs import Pairs
from graphnn.graph.relations import pair_by_relation
from graphnn.kernels.cuda_tiles import OPTIONS, accumulator_type
from graphnn.kernels.program.expression import operand
from graphnn.kernels.program.launching import launch
from graphnn.kernels.program.program import EDGE, SHARED, SOURCE, TARGET, Input, Output, Program
from graphnn.runtime.memory import WIDE, accumulator

BLOCK_ROWS, BLOCK_INNER, BLOCK_WIDTH = 64, 32, 64
OUTER_ROWS, OUTER_INNER = 32, 64
OUTER_PROGRAMS = 1024  # enough to fill a device; each leaves a partial sum
LAUNCH = {"num_warps": 4, "num_stages": 1, **OPTIONS}


@triton.jit
def _read_span(spans, block):
    return (
        tl.load(spans + 3 * block),
        tl.load(spans + 3 * block + 1),
        tl.load(spans + 3 * block + 2),
    )


@triton.jit
def _rows_of(nodes, rows, real, batch):
    """Where each row of a pair lies in a tensor with rows for `nodes`, or else for the pairs."""
    if nodes is not None:
        rows = tl.load(nodes + rows // batch, real, other=0).to(tl.int64) * batch + rows % batch
    return rows


@triton.jit
def _read_block(x, rows, real, part, columns, PARTS: tl.constexpr, WIDTH: tl.constexpr):
    """From x [rows, PARTS, WIDTH], with zeros outside it."""
    cells = x + (rows[:, None] * PARTS + part) * WIDTH + columns[None, :]
    return tl.load(cells, real[:, None] & (columns < WIDTH)[None, :], other=0.0)


@triton.jit(do_not_specialize=["sources", "batch"])
def _product(
    spans, sources, batch, x, weight, out,
    PARTS: tl.constexpr, INNER: tl.constexpr, WIDTH: tl.constexpr, DIAGONAL: tl.constexpr,
    BLOCK_ROWS: tl.constexpr, BLOCK_INNER: tl.constexpr, BLOCK_WIDTH: tl.constexpr,
    ACC: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    PASSES: tl.constexpr = (WIDTH + BLOCK_WIDTH - 1) // BLOCK_WIDTH
    task = tl.program_id(0)
    relation, first, stop = _read_span(spans, task // (PARTS * PASSES))
    part, columns = task // PASSES % PARTS, task % PASSES * BLOCK_WIDTH + tl.arange(0, BLOCK_WIDTH)
    rows = first + tl.arange(0, BLOCK_ROWS)
    real, inside = rows < stop, columns < WIDTH
    read = _rows_of(sources, rows, real, batch)
    if DIAGONAL:
        factors = tl.load(weight + relation * WIDTH + columns, inside, other=0.0).to(ACC)
        total = _read_block(x, read, real, 0, columns, 1, WIDTH).to(ACC) * factors[None, :]
    else:
        matrix = weight + (relation * PARTS + part) * INNER * WIDTH
        total = tl.zeros((BLOCK_ROWS, BLOCK_WIDTH), ACC)
        for top in range(0, INNER, BLOCK_INNER):
            inner = top + tl.arange(0, BLOCK_INNER)
            a = _read_block(x, read, real, part, inner, PARTS, INNER)
            b = _read_block(matrix, inner, inner < INNER, 0, columns, 1, WIDTH).to(a.dtype)
            total = tl.dot(a, b, total, input_precision=PRECISION, out_dtype=ACC)
    cells = out + (rows[:, None] * PARTS + part) * WIDTH + columns[None, :]
    tl.store(cells, total, real[:, None] & inside[None, :])


@triton.jit(do_not_specialize=["sources", "targets", "batch"])
def _outer(
    spans, sources, targets, batch, x, y, partials,
    PARTS: tl.constexpr, INNER: tl.constexpr, WIDTH: tl.constexpr, DIAGONAL: tl.constexpr,
    BLOCK_ROWS: tl.constexpr, BLOCK_INNER: tl.constexpr, BLOCK_WIDTH: tl.constexpr,
    ACC: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    PASSES: tl.constexpr = (WIDTH + BLOCK_WIDTH - 1) // BLOCK_WIDTH
    DOWNS: tl.constexpr = (INNER + BLOCK_INNER - 1) // BLOCK_INNER
    task = tl.program_id(0)
    matrix = (task // (DOWNS * PASSES)).to(tl.int64)
    _, first, stop = _read_span(spans, matrix // PARTS)
    part, inner = matrix % PARTS, task // PASSES % DOWNS * BLOCK_INNER + tl.arange(0, BLOCK_INNER)
    columns = task % PASSES * BLOCK_WIDTH + tl.arange(0, BLOCK_WIDTH)
    total = tl.zeros((BLOCK_INNER, BLOCK_WIDTH), ACC)
    while first < stop:
        rows = first + tl.arange(0, BLOCK_ROWS)
        real = rows < stop
        at_x, at_y = _rows_of(sources, rows, real, batch), _rows_of(targets, rows, real, batch)
        b = _read_block(y, at_y, real, part, columns, PARTS, WIDTH)
        if DIAGONAL:
            a = _read_block(x, at_x, real, 0, columns, 1, WIDTH).to(ACC)
            total += tl.sum(a * b.to(ACC), 0)[None, :]
        else:
            a = _read_block(x, at_x, real, part, inner, PARTS, INNER)
            total = tl.dot(
                tl.trans(a), b.to(a.dtype), total, input_precision=PRECISION, out_dtype=ACC
            )
        first += BLOCK_ROWS
    cells = partials + (matrix * INNER + inner[:, None]) * WIDTH + columns[None, :]
    tl.store(cells, total, (inner < INNER)[:, None] & (columns < WIDTH)[None, :])


class _Sizes(NamedTuple):
    """The kernels' constants."""

    parts: int
    inner: int
    width: int
    is_diagonal: bool
    block_rows: int
    block_inner: int
    block_width: int
    accumulator: Any
    precision: str

    @property
    def down(self) -> int:
        return -(-self.inner // self.block_inner)

    @property
    def across(self) -> int:
        """The blocks across all the matrices of a relation."""
        return self.parts * -(-self.width // self.block_width)


def _sizes(shape: tuple, dtype: torch.dtype, block_rows: int, most_inner: int) -> _Sizes:
    _, parts, inner, width = shape
    is_diagonal = inner == width == 1
    if is_diagonal:
        parts, width = 1, parts
    shrink = 2 if dtype == torch.float64 else 1
    tall = 1 if is_diagonal else _block(inner, most_inner // shrink)
    blocks = block_rows, tall, _block(width, BLOCK_WIDTH // shrink)
    return _Sizes(
        parts, inner, width, is_diagonal, *blocks, accumulator_type(dtype), _precision(dtype)
    )


def _block(size: int, most: int) -> int:
    return min(max(1 << (size - 1).bit_length(), 16), most)


def _precision(dtype: torch.dtype) -> str:
    """For operands in float32. torch's setting decides, unless they are sums of float16."""
    if dtype == torch.float64 or torch.version.hip:
        return "ieee"
    is_rounded = dtype not in WIDE or torch.backends.cuda.matmul.fp32_precision == "tf32"
    return "tf32" if is_rounded else "ieee"


def product(
    graph: Graph,
    relations: Tensor,
    scale: Tensor | None,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
) -> Tensor:
    """[num_dst, B, G M], for x [num_src, B, G K] and weight [R, G, K, M]."""
    (count, parts, _, width), batch = weight.shape, x.shape[1]
    pairs = pair_by_relation(graph, relations, count)
    sizes = _sizes(weight.shape, x.dtype, BLOCK_ROWS, BLOCK_INNER)
    spans = pairs.blocks(batch, sizes.block_rows).spans
    sources, rows = _sources(pairs, x, scale)
    sent = x.new_empty((pairs.total, batch, parts * width), dtype=accumulator(x.dtype))
    _product[len(spans) * sizes.across,](
        spans, sources, batch, rows, weight.contiguous(), sent, *sizes, **LAUNCH
    )
    return _sum(pairs.to_targets, sent, x.dtype, bias=bias)


def outer(
    graph: Graph, relations: Tensor, scale: Tensor | None, x: Tensor, y: Tensor, shape: tuple
) -> Tensor:
    """The sums of outer products, of `shape` [R, G, K, M]."""
    pairs, batch = pair_by_relation(graph, relations, shape[0]), x.shape[1]
    sizes = _sizes(shape, x.dtype, OUTER_ROWS, OUTER_INNER)
    per_block = sizes.down * sizes.across
    length = _block(pairs.total * batch * per_block // OUTER_PROGRAMS, 1 << 30)
    to_relations, spans = pairs.blocks(batch, max(length, 2 * sizes.block_rows))
    sources, rows = _sources(pairs, x, scale)
    targets = pairs.to_targets.endpoint_rows()[1]
    partials = x.new_empty((len(spans), *shape[1:]), dtype=accumulator(x.dtype))
    _outer[len(spans) * per_block,](
        spans, sources, targets, batch, rows, y, partials, *sizes, **LAUNCH
    )
    return _sum(to_relations, partials, x.dtype)


def _sources(pairs: Pairs, x: Tensor, scale: Tensor | None) -> tuple[Tensor | None, Tensor]:
    """Each pair's source and `x`; or else None and each pair's own row."""
    if pairs.source is not None and scale is None:
        return pairs.source, x
    dtype = torch.float32 if x.dtype == torch.float16 else x.dtype  # whose sums could overflow
    return None, _sum(pairs.from_sources, x, dtype, scale)


def _sum(
    graph: Graph,
    x: Tensor,
    dtype: torch.dtype,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """out[i] = bias + sum over e = (j, i) of scale[e] * x[j], of `dtype`"""
    program = _summing(x.shape[1:], x.dtype, dtype, scale is not None, bias is not None)
    return launch(graph, program, (x, scale, bias))[0]


@cache
def _summing(
    row: torch.Size, given: torch.dtype, dtype: torch.dtype, has_scale: bool, has_bias: bool
) -> Program:
    wide, term = accumulator(dtype), operand(0, (row.numel(),))
    inputs = Input(SOURCE, row, given), Input(EDGE, (), wide), Input(SHARED, row, dtype)
    term = term * operand(1, ()) if has_scale else term
    return Program(wide, inputs, (Output(TARGET, row, dtype, term, plus=2 if has_bias else None),))
