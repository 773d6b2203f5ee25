"""Numba versions. A tile holds a group of heads, one part each, so one exp serves them all."""

from typing import Any

import torch
from torch import Tensor

from graphnn.graph.csr import Segments
from graphnn.kernels.attention.scores import ADDITIVE, DOT, GATV2
from graphnn.kernels.cpu_tiles import LOOKAHEAD
from graphnn.kernels.dropout.cpu import random_bits
from graphnn.runtime.jit import Body, Kernel, Pointer
from graphnn.runtime.memory import accumulator
from graphnn.runtime.simd import Tile, arange, full, load, part_sums, prefetch, store, where
from graphnn.runtime.simd_math import exp_of_negative

GROUP_WIDTH = 128


@Kernel
def _forward(dtype: torch.dtype, kind: int, group: int, width: int) -> Body:
    tile, per_head = Tile(dtype, group, width), Tile(dtype, 1, group)
    ids, span, lowest = per_head.of(torch.uint32), group * width, torch.finfo(dtype).min
    is_additive, is_gatv2, is_dot = kind == ADDITIVE, kind == GATV2, kind == DOT
    # The shape of keys, queries and edge terms.
    term, term_width, term_span = (per_head, 1, group) if is_additive else (tile, width, span)

    def body(
        task: int, tasks: Pointer, offsets: Pointer, rows: Pointer, slots: Pointer,
        neighbours: Pointer, edges: Pointer, last: int, heads: int,
        value: Pointer, key: Pointer, query: Pointer, edge: Pointer, vector: Pointer,
        factor: float, seed: Pointer, least: int, gain: float, plus: Pointer, plus_stride: int,
        out: Pointer, mean: Pointer, peak: Pointer, mass: Pointer,
        piece_mean: Pointer, piece_peak: Pointer, piece_mass: Pointer,
    ) -> None:  # fmt: skip
        for head in range(0, heads, group):
            for segment in range(tasks[task], tasks[task + 1]):
                i = rows[segment] * heads + head
                q = load(term, query, i * term_width, term_span)
                top, weights, total = full(per_head, lowest), full(per_head, 0.0), full(tile, 0.0)
                for k in range(offsets[segment], offsets[segment + 1]):
                    ahead = neighbours[min(k + LOOKAHEAD, last)] * heads + head
                    j, e = neighbours[k] * heads + head, edges[k] * heads + head
                    prefetch(tile, value, ahead * width)
                    v = load(tile, value, j * width, span)
                    if is_gatv2:
                        z = v
                    else:
                        prefetch(term, key, ahead * term_width)
                        z = load(term, key, j * term_width, term_span)
                    if edge is not None:
                        edge_term = load(term, edge, e * term_width, term_span)
                        z += edge_term
                        if is_dot:
                            v += edge_term
                    if is_dot:
                        score = part_sums(z * q) * factor
                    else:
                        z += q
                        z = where(z > 0.0, z, z * factor)
                        if is_gatv2:
                            score = part_sums(z * load(tile, vector, head * width, span))
                        else:
                            score = z
                    # Online softmax with one exp: of the old and new peaks, one has weight 1.
                    rises = score > top
                    decay = exp_of_negative(where(rises, top - score, score - top))
                    p = where(rises, (score - score) + 1.0, decay)  # NaN for an infinite score
                    rescale = where(rises, decay, 1.0)
                    top = where(rises, score, top)
                    weights = weights * rescale + p
                    if seed is not None:
                        p = where(random_bits(arange(ids) + e, seed[0], seed[1]) >= least, p, 0.0)
                    total = total * rescale + v * p
                total = total * where(weights == 0.0, 0.0, gain / weights)
                if slots[segment] >= 0:
                    slot = slots[segment] * heads + head
                    store(total, piece_mean, slot * width, span)
                    store(top, piece_peak, slot, group)
                    store(weights, piece_mass, slot, group)
                    continue
                store(top, peak, i, group)
                store(weights, mass, i, group)
                if mean is not None:
                    store(total, mean, i * width, span)
                if plus is not None:
                    total += load(tile, plus, rows[segment] * plus_stride + head * width, span)
                store(total, out, i * width, span)

    return body


@Kernel
def _backward(dtype: torch.dtype, kind: int, group: int, width: int, by_source: bool) -> Body:
    tile, per_head = Tile(dtype, group, width), Tile(dtype, 1, group)
    ids, span, by_target = per_head.of(torch.uint32), group * width, not by_source
    is_additive, is_gatv2, is_dot = kind == ADDITIVE, kind == GATV2, kind == DOT
    term, term_width, term_span = (per_head, 1, group) if is_additive else (tile, width, span)

    def body(
        task: int, tasks: Pointer, offsets: Pointer, rows: Pointer, slots: Pointer,
        neighbours: Pointer, edges: Pointer, last: int, heads: int,
        value: Pointer, key: Pointer, query: Pointer, edge: Pointer, vector: Pointer,
        factor: float, seed: Pointer, least: int, gain: float,
        grad: Pointer, mean: Pointer, peak: Pointer, mass: Pointer, stats: Pointer,
        grad_term: Pointer, piece_term: Pointer, grad_value: Pointer, piece_value: Pointer,
        grad_edge: Pointer, grad_vector: Pointer,
    ) -> None:  # fmt: skip
        for head in range(0, heads, group):
            vector_total = full(tile, 0.0)
            for segment in range(tasks[task], tasks[task + 1]):
                own = rows[segment] * heads + head
                term_total, value_total = full(term, 0.0), full(tile, 0.0)
                if by_target:
                    # Kept side by side for the pass by source, which reads them at random.
                    top, weights = (
                        load(per_head, peak, own, group),
                        load(per_head, mass, own, group),
                    )
                    share = where(weights == 0.0, 0.0, 1.0 / weights)
                    expected = part_sums(
                        load(tile, grad, own * width, span) * load(tile, mean, own * width, span)
                    )
                    store(top, stats, own * 3, group)
                    store(share, stats, own * 3 + group, group)
                    store(expected, stats, own * 3 + 2 * group, group)
                for k in range(offsets[segment], offsets[segment + 1]):
                    ahead = neighbours[min(k + LOOKAHEAD, last)] * heads + head
                    e = edges[k] * heads + head
                    if by_source:
                        j, i = own, neighbours[k] * heads + head
                        prefetch(tile, grad, ahead * width)
                        prefetch(term, query, ahead * term_width)
                        prefetch(per_head, stats, ahead * 3)
                        top = load(per_head, stats, i * 3, group)
                        share = load(per_head, stats, i * 3 + group, group)
                        expected = load(per_head, stats, i * 3 + 2 * group, group)
                    else:
                        j, i = neighbours[k] * heads + head, own
                        prefetch(tile, value, ahead * width)
                        if key is not None:
                            prefetch(term, key, ahead * term_width)
                    v, g = load(tile, value, j * width, span), load(tile, grad, i * width, span)
                    q = load(term, query, i * term_width, term_span)
                    z = v if is_gatv2 else load(term, key, j * term_width, term_span)
                    if edge is not None:
                        edge_term = load(term, edge, e * term_width, term_span)
                        z += edge_term
                        if is_dot:
                            v += edge_term
                    if is_dot:
                        score = part_sums(z * q) * factor
                    else:
                        z += q
                        slope = where(z > 0.0, full(term, 1.0), factor)
                        z = z * slope
                        if is_gatv2:
                            a = load(tile, vector, head * width, span)
                            score, slope = part_sums(z * a), slope * a
                        else:
                            score = z
                    p = exp_of_negative(where(score > top, 0.0, score - top)) * share
                    used = p * gain
                    if seed is not None:
                        used = where(
                            random_bits(arange(ids) + e, seed[0], seed[1]) >= least, used, 0.0
                        )
                    grad_score = used * part_sums(g * v) - p * expected
                    if is_dot:
                        grad_z = q * (grad_score * factor)
                        term_total += grad_z if by_source else z * (grad_score * factor)
                        grad_z += g * used
                    else:
                        grad_z = slope * grad_score
                        term_total += grad_z
                    if by_source:
                        value_total += g * used
                    if grad_edge is not None:
                        store(grad_z, grad_edge, e * term_width, term_span)
                    if grad_vector is not None:
                        vector_total += z * grad_score
                if by_source and is_gatv2:
                    value_total += term_total
                if slots[segment] >= 0:
                    slot = slots[segment] * heads + head
                    if piece_term is not None:
                        store(term_total, piece_term, slot * term_width, term_span)
                    if piece_value is not None:
                        store(value_total, piece_value, slot * width, span)
                else:
                    if grad_term is not None:
                        store(term_total, grad_term, own * term_width, term_span)
                    if grad_value is not None:
                        store(value_total, grad_value, own * width, span)
            if grad_vector is not None:
                store(vector_total, grad_vector, (task * heads + head) * width, span)

    return body


def _launch(
    kernel: Kernel, segments: Segments, kind: int, options: tuple, value: Tensor, *operands: Any
) -> None:
    _, heads, width = value.shape
    most = min(max(GROUP_WIDTH // width, 1), 8)
    group = next(size for size in range(most, 0, -1) if heads % size == 0)
    constants = accumulator(value.dtype), kind, group, width, *options
    sizes = segments.edge.shape[0] - 1, heads
    kernel(
        constants, segments.num_tasks, segments.tasks, *segments.arrays, *sizes, value, *operands
    )


def forward(segments: Segments, kind: int, *operands: Any) -> None:
    _launch(_forward, segments, kind, (), *operands)


def backward(segments: Segments, kind: int, by_source: bool, *operands: Any) -> None:
    _launch(_backward, segments, kind, (by_source,), *operands)


def num_programs(segments: Segments) -> int:
    """How many partial sums `backward` writes to `grad_vector`."""
    return segments.num_tasks
