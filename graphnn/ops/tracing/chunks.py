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
from graphnn.runtime.modes import casting


class Chunk(NamedTuple):
    graph: Graph
    ids: dict[int, Tensor]  # its sources, targets and edges in the whole graph, each distinct


class Job(NamedTuple):
    """`run(chunk's graph, its rows of the values)`, for chunks of about `size` edges."""

    run: Callable[[Graph, Sequence[Any]], Tensor]
    sides: tuple[int, ...]  # of the values
    size: int
    autocast: torch.dtype | None
    keeps_edges: bool  # whether the result has a row for each edge, and not for each target

    def chunks(self, graph: Graph) -> list[Chunk]:
        """Runs of targets with all their edges. One target may have more than `size`."""
        size = 1 << max(self.size.bit_length() - 1, 0)  # a power of two, so that layers share them
        return graph.derive(("chunks", size), lambda: _cut(graph, size))

    def forward(self, graph: Graph, values: Sequence[Any]) -> Tensor:
        chunks = self.chunks(graph)
        with casting(graph.device, self.autocast):
            out = torch.cat([self.run(chunk.graph, self._rows(chunk, values)) for chunk in chunks])
        if not self.keeps_edges:
            return out
        return torch.empty_like(out).index_copy_(0, graph.csr().edge.long(), out)

    def gradients(
        self, graph: Graph, values: Sequence[Any], grad: Tensor, needed: list[int]
    ) -> list[Tensor]:
        """Those of the values at the `needed` positions."""
        chunks, is_recorded = self.chunks(graph), torch.is_grad_enabled()
        if self.keeps_edges:
            parts = [grad.index_select(0, chunk.ids[EDGE]) for chunk in chunks]
        else:
            parts = [*grad.split([chunk.graph.num_dst for chunk in chunks])]
        totals: dict[int, Tensor] = {}
        for chunk, part in zip(chunks, parts, strict=True):
            rows = self._rows(chunk, values)
            with torch.enable_grad(), casting(graph.device, self.autocast):
                for at in needed:  # a tensor in two roles must be two inputs
                    own = rows[at].view_as(rows[at]) if is_recorded else rows[at].detach()
                    rows[at] = own.requires_grad_()
                out = self.run(chunk.graph, rows)
            if not out.requires_grad:
                continue
            inputs = [rows[at] for at in needed]
            found = torch.autograd.grad(
                out, inputs, part, create_graph=is_recorded, allow_unused=True
            )
            for at, each in zip(needed, found, strict=True):
                if each is not None:
                    each = each.to(accumulator(each.dtype))
                    if at not in totals:  # in the gradient's own layout, which may be sparse
                        totals[at] = each.new_zeros(values[at].shape)
                    if self.sides[at]:
                        totals[at].index_add_(0, chunk.ids[self.sides[at]], each)
                    else:
                        totals[at].add_(each)
        return [
            totals[at].to(values[at].dtype)
            if at in totals
            else values[at].new_zeros(values[at].shape)
            for at in needed
        ]

    def _rows(self, chunk: Chunk, values: Sequence[Any]) -> list[Any]:
        pairs = zip(self.sides, values, strict=True)
        return [x.index_select(0, chunk.ids[side]) if side else x for side, x in pairs]


def _cut(graph: Graph, size: int) -> list[Chunk]:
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


def in_chunks(job: Job, graph: Graph, values: Sequence[Any]) -> Tensor:
    return _Chunked.apply(job, graph, *values)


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
    def forward(ctx: Any, job: Job, graph: Graph, *values: Any) -> Tensor:
        ctx.random = torch.get_rng_state(), get_device_states(*values)
        ctx.call = job, graph, [None if isinstance(x, Tensor) else x for x in values]
        ctx.save_for_backward(*(x if isinstance(x, Tensor) else None for x in values))
        return job.forward(graph, values)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        job, graph, numbers = ctx.call
        values = [n if x is None else x for n, x in zip(numbers, ctx.saved_tensors, strict=True)]
        needed = [at for at, need in enumerate(ctx.needs_input_grad[2:]) if need]
        with _replaying(ctx.random, grad.device):
            found = dict(zip(needed, job.gradients(graph, values, grad, needed), strict=True))
        return None, None, *map(found.get, range(len(values)))
