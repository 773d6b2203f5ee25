"""Triton versions. A program owns one segment and a group of heads.

Tiles are [edges, heads, channels]. Per-head numbers keep a last axis of size 1, as do the keys,
queries and edge terms of the additive score, so the three kinds share their code.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from graphnn.graph.csr import Segments
from graphnn.kernels.attention import scores
from graphnn.kernels.cuda_tiles import (
    MAX_COLUMNS,
    accumulator_type,
    block_shape,
    read_edges,
    read_segment,
    store_row,
)
from graphnn.kernels.dropout.cuda import is_kept
from graphnn.runtime.memory import accumulator

_GATV2, _DOT = tl.constexpr(scores.GATV2), tl.constexpr(scores.DOT)


@triton.jit
def _columns(HEADS: tl.constexpr, WIDTH: tl.constexpr, GROUP: tl.constexpr, BLOCK: tl.constexpr):
    """This program's positions [1, GROUP, BLOCK] within a row [HEADS, WIDTH], and which exist."""
    heads = (tl.program_id(1) * GROUP + tl.arange(0, GROUP))[None, :, None]
    channels = tl.arange(0, BLOCK)[None, None, :]
    return heads * WIDTH + channels, (heads < HEADS) & (channels < WIDTH)


@triton.jit
def _read(tensor, ids, stride, columns, mask, ACC: tl.constexpr):
    return tl.load(tensor + ids * stride + columns, mask, other=0.0).to(ACC)


@triton.jit
def _score(z, q, a, factor, KIND: tl.constexpr):
    """From z = key + edge: the score, and its derivatives by z and by q and by the vector a."""
    if KIND == _DOT:
        score, by_z, by_q, by_a = (
            tl.sum(z * q, 2, keep_dims=True) * factor,
            q * factor,
            z * factor,
            z,
        )
    else:
        by_z = tl.where(z + q > 0, 1.0, factor)
        by_a = (z + q) * by_z
        if KIND == _GATV2:
            score = tl.sum(by_a * a, 2, keep_dims=True)
            by_z *= a
        else:
            score = by_a
        by_q = by_z
    return score, by_z, by_q, by_a


@triton.jit
def _forward(
    offsets, rows, slots, neighbours, edges, value, key, query, edge, vector,
    factor: tl.float64, seed, least, gain: tl.float64, plus, plus_stride,
    out, mean, peak, mass, piece_mean, piece_peak, piece_mass,
    LOWEST: tl.constexpr, KIND: tl.constexpr, HEADS: tl.constexpr, WIDTH: tl.constexpr,
    TERM: tl.constexpr, ACC: tl.constexpr, GROUP: tl.constexpr, BLOCK: tl.constexpr,
    BLOCK_TERM: tl.constexpr, BLOCK_EDGES: tl.constexpr,
):  # fmt: skip
    start, stop, row, slot = read_segment(offsets, rows, slots)
    columns, inside = _columns(HEADS, WIDTH, GROUP, BLOCK)
    terms, in_terms = _columns(HEADS, TERM, GROUP, BLOCK_TERM)
    heads, in_heads = _columns(HEADS, 1, GROUP, 1)
    q = _read(query, row, HEADS * TERM, terms, in_terms, ACC)
    a = q if vector is None else _read(vector, 0, 0, columns, inside, ACC)
    # Each edge lane runs its own online softmax, so the loop has no reduction across lanes.
    top = tl.full((BLOCK_EDGES, GROUP, 1), LOWEST, ACC)
    weights = tl.zeros((BLOCK_EDGES, GROUP, 1), ACC)
    totals = tl.zeros((BLOCK_EDGES, GROUP, BLOCK), ACC)
    while start < stop:
        real, sources, ids = read_edges(neighbours, edges, start, stop, BLOCK_EDGES)
        live, j, e = real[:, None, None], sources[:, None, None], ids[:, None, None]
        v = _read(value, j, HEADS * WIDTH, columns, live & inside, ACC)
        z = v if key is None else _read(key, j, HEADS * TERM, terms, live & in_terms, ACC)
        if edge is not None:
            edge_term = _read(edge, e, HEADS * TERM, terms, live & in_terms, ACC)
            z += edge_term
            if KIND == _DOT:
                v += edge_term
        score = _score(z, q, a, tl.full((), factor, ACC), KIND)[0]
        score = tl.where(live, score, -float("inf"))
        new_top = tl.where(score > top, score, top)
        p, rescale = tl.exp(score - new_top), tl.exp(top - new_top)
        top, weights = new_top, weights * rescale + p
        if seed is not None:
            p = tl.where(is_kept(e * HEADS + heads, seed, least), p, 0.0)
        totals = totals * rescale + v * p
        start += BLOCK_EDGES
    row_top = tl.max(top, 0, keep_dims=True)
    shares = tl.exp(top - row_top)
    row_mass = tl.sum(weights * shares, 0, keep_dims=True)
    total = tl.sum(totals * shares, 0, keep_dims=True)
    total *= tl.full((), gain, ACC) / tl.where(row_mass == 0, 1.0, row_mass)
    store_row(row_top, peak, piece_peak, row, slot, HEADS, heads, in_heads)
    store_row(row_mass, mass, piece_mass, row, slot, HEADS, heads, in_heads)
    if mean is not None:
        store_row(total, mean, piece_mean, row, slot, HEADS * WIDTH, columns, inside)
    if plus is not None:
        total = tl.where(
            slot < 0, total + _read(plus, row, plus_stride, columns, inside, ACC), total
        )
    store_row(total, out, piece_mean, row, slot, HEADS * WIDTH, columns, inside)


@triton.jit
def _backward(
    offsets, rows, slots, neighbours, edges, value, key, query, edge, vector,
    factor: tl.float64, seed, least, gain: tl.float64, grad, mean, peak, mass, stats,
    grad_term, piece_term, grad_value, piece_value, grad_edge, grad_vector,
    BY_SOURCE: tl.constexpr, KIND: tl.constexpr, HEADS: tl.constexpr, WIDTH: tl.constexpr,
    TERM: tl.constexpr, ACC: tl.constexpr, GROUP: tl.constexpr, BLOCK: tl.constexpr,
    BLOCK_TERM: tl.constexpr, BLOCK_EDGES: tl.constexpr,
):  # fmt: skip
    start, stop, row, slot = read_segment(offsets, rows, slots)
    columns, inside = _columns(HEADS, WIDTH, GROUP, BLOCK)
    terms, in_terms = _columns(HEADS, TERM, GROUP, BLOCK_TERM)
    heads, in_heads = _columns(HEADS, 1, GROUP, 1)
    if BY_SOURCE:
        v = _read(value, row, HEADS * WIDTH, columns, inside, ACC)
        k = v if key is None else _read(key, row, HEADS * TERM, terms, in_terms, ACC)
    else:
        g = _read(grad, row, HEADS * WIDTH, columns, inside, ACC)
        q = _read(query, row, HEADS * TERM, terms, in_terms, ACC)
        top = _read(peak, row, HEADS, heads, in_heads, ACC)
        row_mass = _read(mass, row, HEADS, heads, in_heads, ACC)
        share = 1 / tl.where(row_mass == 0, 1.0, row_mass)
        expected = tl.sum(
            g * _read(mean, row, HEADS * WIDTH, columns, inside, ACC), 2, keep_dims=True
        )
        # Kept side by side for the pass by source. The pieces of a hub write the same numbers.
        tl.store(stats + row * (3 * HEADS) + heads, top, in_heads)
        tl.store(stats + row * (3 * HEADS) + HEADS + heads, share, in_heads)
        tl.store(stats + row * (3 * HEADS) + 2 * HEADS + heads, expected, in_heads)
    a = 0.0 if vector is None else _read(vector, 0, 0, columns, inside, ACC)
    term_totals = tl.zeros((BLOCK_EDGES, GROUP, BLOCK_TERM), ACC)
    wide_totals = tl.zeros((BLOCK_EDGES, GROUP, BLOCK), ACC)  # for the value, or for the vector
    while start < stop:
        real, others, ids = read_edges(neighbours, edges, start, stop, BLOCK_EDGES)
        live, other, e = real[:, None, None], others[:, None, None], ids[:, None, None]
        if BY_SOURCE:
            g = _read(grad, other, HEADS * WIDTH, columns, live & inside, ACC)
            q = _read(query, other, HEADS * TERM, terms, live & in_terms, ACC)
            top = _read(stats, other, 3 * HEADS, heads, live & in_heads, ACC)
            share = _read(stats + HEADS, other, 3 * HEADS, heads, live & in_heads, ACC)
            expected = _read(stats + 2 * HEADS, other, 3 * HEADS, heads, live & in_heads, ACC)
        else:
            v = _read(value, other, HEADS * WIDTH, columns, live & inside, ACC)
            k = v if key is None else _read(key, other, HEADS * TERM, terms, live & in_terms, ACC)
        z, sent = k, v
        if edge is not None:
            edge_term = _read(edge, e, HEADS * TERM, terms, live & in_terms, ACC)
            z = k + edge_term
            if KIND == _DOT:
                sent = v + edge_term
        score, by_z, by_q, by_a = _score(z, q, a, tl.full((), factor, ACC), KIND)
        p = tl.where(live, tl.exp(tl.where(score > top, 0.0, score - top)) * share, 0.0)
        used = p * tl.full((), gain, ACC)
        if seed is not None:
            used = tl.where(is_kept(e * HEADS + heads, seed, least), used, 0.0)
        grad_score = used * tl.sum(g * sent, 2, keep_dims=True) - p * expected
        term_totals += tl.where(live, grad_score * (by_z if BY_SOURCE else by_q), 0.0)
        if BY_SOURCE:
            wide_totals += g * used
        if grad_vector is not None:
            wide_totals += tl.where(live, grad_score * by_a, 0.0)
        if grad_edge is not None:
            grad_z = grad_score * by_z + g * used if KIND == _DOT else grad_score * by_z
            tl.store(grad_edge + e * (HEADS * TERM) + terms, grad_z, live & in_terms)
        start += BLOCK_EDGES
    term_total = tl.sum(term_totals, 0, keep_dims=True)
    wide_total = tl.sum(wide_totals, 0, keep_dims=True)
    if grad_term is not None:
        store_row(term_total, grad_term, piece_term, row, slot, HEADS * TERM, terms, in_terms)
    if grad_value is not None:
        if KIND == _GATV2:
            wide_total += term_total
        store_row(wide_total, grad_value, piece_value, row, slot, HEADS * WIDTH, columns, inside)
    if grad_vector is not None:
        program = tl.program_id(0).to(tl.int64)
        tl.store(grad_vector + program * (HEADS * WIDTH) + columns, wide_total, inside)


def _launch(kernel: Any, segments: Segments, kind: int, value: Tensor, *operands: Any) -> None:
    _, heads, width = value.shape
    block = triton.next_power_of_2(width)
    group = min(triton.next_power_of_2(heads), max(MAX_COLUMNS // block, 1))
    term, block_term = (1, 1) if kind == scores.ADDITIVE else (width, block)
    per_thread = 4 if value.dtype == torch.float64 else 8
    kernel[segments.row.shape[0], triton.cdiv(heads, group)](
        *segments.arrays, value, *operands, kind, heads, width, term, accumulator_type(value.dtype),
        group, block, block_term, **block_shape(segments, group * block, per_thread),
    )  # fmt: skip


def forward(segments: Segments, kind: int, value: Tensor, *operands: Any) -> None:
    _launch(_forward, segments, kind, value, *operands, torch.finfo(accumulator(value.dtype)).min)


def backward(segments: Segments, kind: int, by_source: bool, *operands: Any) -> None:
    _launch(_backward, segments, kind, *operands, by_source)


def num_programs(segments: Segments) -> int:
    """How many partial sums `backward` writes to `grad_vector`."""
    return segments.row.shape[0]
