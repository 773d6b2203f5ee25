"""Runs message passing on a few targets at a time, and again in the backward pass."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import get_device_states, set_device_states

from graphnn.graph import Graph
from graphnn.ops.tracing.terms import DST, EDGE, SRC
from graphnn.runtime.memory import accumulator

Run = Callable[[Graph, Sequence[Any]], Tensor]


class Chunk(NamedTuple):
    graph: Graph
    ids: dict[int, Tensor]  # its sources, targets and edges in the whole graph, each distinct


def chunks_of(graph: Graph, size: int) -> list[Chunk]:
    """Runs of targets with all their edges: about `size`, unless one target has more."""
    size = 1 << max(size.bit_length() - 1, 0)  # a power of two, so that layers share their chunks

    def build() -> list[Chunk]:
        offsets, neighbour, edge = graph.csr()
        marks = torch.arange(size, graph.num_edges + size, size, device=graph.device)[:-1]
        cuts = sorted({0, *torch.searchsorted(offsets, marks).tolist(), graph.num_dst})
        found = []
        for first, stop in pairwise(cuts):
            span = slice(int(offsets[first]), int(offsets[stop]))
            sources, local = neighbour[span].unique(return_inverse=True)
            targets = torch.repeat_interleave(offsets[first : stop + 1].diff())
            part = Graph(torch.stack([local.int(), targets]), (len(sources), stop - first))
            rows = torch.arange(first, stop, device=graph.device)
            found.append(Chunk(part, {SRC: sources.long(), DST: rows, EDGE: edge[span].long()}))
        return found

    return graph.derive(("chunks", size), build)


def in_chunks(chunks: list[Chunk], run: Run, sides: Sequence[int], values: Sequence[Any]) -> Tensor:
    """`run(chunk's graph, its rows of values)` for each chunk, joined."""
    return _Chunked.apply(chunks, run, sides, *values)


def _rows(chunk: Chunk, sides: Sequence[int], values: Sequence[Any]) -> list[Any]:
    pairs = zip(sides, values, strict=True)
    return [x.index_select(0, chunk.ids[side]) if side else x for side, x in pairs]


@contextmanager
def _replaying(state: Any, device: torch.device) -> Iterator[None]:
    cpu_state, (devices, states) = state
    with torch.random.fork_rng(devices, device_type=device.type if devices else "cuda"):
        torch.set_rng_state(cpu_state)
        if devices:
            set_device_states(devices, states, device_type=device.type)
        yield


class _Chunked(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, chunks: list[Chunk], run: Run, sides: Sequence[int], *values: Any
    ) -> Tensor:
        tensors = [x if isinstance(x, Tensor) else None for x in values]
        ctx.random = torch.get_rng_state(), get_device_states(*values)
        kind = chunks[0].graph.device.type
        ctx.autocast = kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind)
        ctx.call = chunks, run, sides, [None if isinstance(x, Tensor) else x for x in values]
        ctx.save_for_backward(*tensors)
        return torch.cat([run(chunk.graph, _rows(chunk, sides, values)) for chunk in chunks])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        chunks, run, sides, numbers = ctx.call
        values = [n if x is None else x for n, x in zip(numbers, ctx.saved_tensors, strict=True)]
        needed = [at for at, need in enumerate(ctx.needs_input_grad[3:]) if need]
        totals: list[Any] = [None] * len(values)
        is_recorded = torch.is_grad_enabled()
        parts = grad.split([chunk.graph.num_dst for chunk in chunks])
        with _replaying(ctx.random, grad.device):
            for chunk, part in zip(chunks, parts, strict=True):
                rows = _rows(chunk, sides, values)
                with torch.enable_grad(), torch.autocast(*ctx.autocast):
                    for at in needed:  # a tensor in two roles must be two inputs
                        own = rows[at].view_as(rows[at]) if is_recorded else rows[at].detach()
                        rows[at] = own.requires_grad_()
                    out = run(chunk.graph, rows)
                if not out.requires_grad:
                    continue
                found = torch.autograd.grad(
                    out, [rows[at] for at in needed], part, create_graph=is_recorded,
                    materialize_grads=True,
                )  # fmt: skip
                for at, each in zip(needed, found, strict=True):
                    if totals[at] is None:
                        totals[at] = each.new_zeros(values[at].shape, dtype=accumulator(each.dtype))
                    each = each.to(totals[at].dtype)
                    if sides[at]:
                        totals[at].index_add_(0, chunk.ids[sides[at]], each)
                    else:
                        totals[at].add_(each)
        return None, None, None, *totals
