"""Draws the neighbourhoods of some nodes, as a block for each layer."""

import hashlib
import operator
from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy
import torch
from numpy import ndarray
from torch import Tensor

from graphnn.graph.checks import MAX_SIZE, as_count, as_ids
from graphnn.graph.graph import Graph
from graphnn.graph.sampling.block import Block
from graphnn.graph.sampling.edge_search import places_between
from graphnn.graph.sampling.rows import NO_GAPS, Gaps, Rows, as_times
from graphnn.runtime.interrupts import import_whole
from graphnn.runtime.modes import outside_modes

_SLOTS_PER_NODE = 3


def derived_seed(*numbers: int) -> int:
    """A seed of 63 bits that is unrelated to that of any other numbers."""
    text = repr([*map(int, numbers)]).encode()
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little") >> 1


def node_list(nodes: Any, count: int, name: str) -> Tensor:
    """Ids or a mask, as a private list of ids below `count` on the CPU."""
    given = torch.as_tensor(nodes, device="cpu")
    if given.dtype == torch.bool and given.shape == (count,):
        return given.nonzero().squeeze(1)
    ids = as_ids(given, name).to(torch.int64, copy=True).contiguous()
    if (outside := ids[(ids < 0) | (ids >= count)]).numel():
        raise ValueError(f"{name} must be from 0 to {count - 1}, not {int(outside[0])}")
    return ids


def _checked(fanouts: Sequence[int]) -> list[int]:
    if isinstance(fanouts, Mapping) or any(isinstance(each, Mapping) for each in fanouts):
        raise TypeError("fanouts is a count for each hop, which holds for every kind of edge")
    counts = [*map(operator.index, fanouts)]
    if not counts or min(counts) < -1:
        raise ValueError(f"fanouts needs a count, or -1 for all, per layer, not {counts}")
    return counts


class _Reached(NamedTuple):
    """The nodes so far. By time, each is a copy for one of the seeds' different `moments`."""

    nodes: ndarray
    groups: ndarray | None = None
    moments: ndarray | None = None

    def times(self) -> Tensor | None:
        return None if self.moments is None else torch.from_numpy(self.moments[self.groups])


class Sampler:
    """Draws `fanouts[h]` different edges into each node within `h` hops, or all for -1.

    Args:
        weights: [E]. Each draw is in proportion to them, and an edge of weight 0 is never drawn.
        by_relation: draws so many of each relation.
        times: [E]. A seed then has a time, and reaches no edge that is later.
        latest: takes the most recent edges, and of equal ones the last, instead of drawing.
    """

    def __init__(
        self,
        graph: Graph,
        fanouts: Sequence[int],
        weights: Tensor | None = None,
        *,
        by_relation: bool = False,
        times: Any = None,
        latest: bool = False,
    ) -> None:
        if not isinstance(graph, Graph):
            raise TypeError(f"sampling needs a Graph, not {type(graph).__name__}")
        self.fanouts = _checked(fanouts)
        if latest and weights is not None:
            raise ValueError("the latest edges are not drawn, so they take no weights")
        self.graph, self.num_nodes, self.latest = graph.to("cpu"), graph.num_nodes, latest
        self.rows = Rows.of(self.graph, weights, by_relation, times)
        self._spare_numbers: list[Tensor] = []

    def with_fanouts(self, fanouts: Sequence[int]) -> "Sampler":
        """It shares the sorted edges."""
        other = copy(self)
        other.fanouts = _checked(fanouts)
        return other

    def blocks(
        self, seeds: Tensor, seed: int, hidden: Tensor | None = None, times: Any = None
    ) -> list[Block]:
        """The first layer's block comes first, and the last one's targets are `seeds`.

        They are drawn as from a graph that has no edge, either way, between the pairs in `hidden`
        [2, H], whose nodes must all be seeds. `times` are those of the seeds.
        """
        with outside_modes():
            reached, blocks = self._start(seeds, times), []
            gaps, lost = self._hide(hidden, reached)
            for hop, fanout in enumerate(self.fanouts):
                edges, offsets, places = self._draw(reached, fanout, derived_seed(seed, hop), gaps)
                reached = self._number(reached, edges, offsets)
                ids, moments = torch.from_numpy(reached.nodes), reached.times()
                blocks.append(Block.of(self.rows, ids, moments, edges, offsets, places, lost))
        return blocks[::-1]

    def _start(self, seeds: Tensor, times: Any) -> _Reached:
        nodes = node_list(seeds, self.num_nodes, "seeds").numpy()
        if (times is None) != (self.rows.times is None):
            raise ValueError("sampling by time needs times for both the edges and the seeds")
        if times is None:
            return _Reached(nodes)
        moments, groups = numpy.unique(as_times(times, len(nodes), "seeds"), return_inverse=True)
        return _Reached(nodes, groups.astype(numpy.int32), moments)

    def _hide(self, pairs: Tensor | None, reached: _Reached) -> tuple[Gaps, Tensor | None]:
        """The gaps in the rows that are drawn from, and what the seeds' `Block.degrees` lose."""
        if pairs is None:
            return NO_GAPS, None
        if reached.moments is not None:
            raise ValueError("by time, no edge is hidden; give each seed an earlier time instead")
        ends, seeds = pairs.numpy(), reached.nodes
        bounds = self.graph.csr().offsets.numpy()[seeds[:, None] + (0, 1)]
        places = places_between(self.graph, ends)
        lost = numpy.zeros((2, len(seeds)), numpy.int32)
        if (is_loop := ends[0] == ends[1]).any():
            lost[1] = numpy.diff(
                places_between(self.graph, ends[:, is_loop]).searchsorted(bounds)
            ).T
        lost[0] = numpy.diff(places.searchsorted(bounds)).T - lost[1]
        return Gaps(self.rows.from_csr(places), len(seeds)), torch.from_numpy(lost)

    def _draw(self, reached: _Reached, fanout: int, key: int, gaps: Gaps) -> tuple[Tensor, ...]:
        kernels, rows = import_whole("graphnn.graph.sampling.cpu"), self.rows
        limit = fanout if 0 <= fanout < MAX_SIZE else MAX_SIZE
        found = rows.windows(reached.nodes, reached.times(), limit, gaps)
        total, count = as_count(found.offsets[-1], "edges"), len(found.offsets) - 1
        offsets = found.offsets.astype(numpy.int32)
        edges, places = numpy.empty((2, total), numpy.int32), numpy.empty(total, numpy.int32)
        arrivals = None if rows.weights is None else torch.from_numpy(numpy.empty(total))
        kernels.draw_edges(
            (),
            -(-count // kernels.TASK_WINDOWS),
            key,
            int(self.latest),
            torch.from_numpy(reached.nodes),
            found.windows,
            count,
            rows.neighbours,
            gaps.places,
            rows.weights,
            arrivals,
            *map(torch.from_numpy, (offsets, places, *edges)),
        )
        return tuple(map(torch.from_numpy, (edges, offsets[found.firsts], places)))

    def _number(self, targets: _Reached, edges: Tensor, offsets: Tensor) -> _Reached:
        kernels = import_whole("graphnn.graph.sampling.cpu")
        count, num_edges, groups, tables = len(targets.nodes), edges.shape[1], None, None
        if targets.groups is None:
            room = count + min(num_edges, self.num_nodes) + 1
            try:
                numbers = self._spare_numbers.pop()
            except IndexError:  # each thread needs its own
                numbers = torch.zeros(self.num_nodes, dtype=torch.int32, device="cpu")
        else:
            room = as_count(count + num_edges + 1, "nodes")
            # A table for each group stays in the cache while that group's edges are numbered.
            sizes = numpy.bincount(targets.groups, numpy.diff(offsets.numpy()) + 1)
            tables = torch.from_numpy(
                numpy.append(0, _SLOTS_PER_NODE * sizes.cumsum()).astype(numpy.int64)
            )
            numbers = torch.from_numpy(numpy.zeros(int(tables[-1]), numpy.int32))
            groups = numpy.empty(room, numpy.int32)
            groups[:count] = targets.groups
        nodes, total = numpy.empty(room, numpy.int64), numpy.empty(1, numpy.int64)
        nodes[:count] = targets.nodes
        kernels.number_sources(
            (),
            1,
            *edges,
            num_edges,
            torch.from_numpy(nodes),
            None if groups is None else torch.from_numpy(groups),
            count,
            numbers,
            tables,
            torch.from_numpy(total),
        )
        if groups is None:
            self._spare_numbers.append(numbers)
            return _Reached(nodes[: total[0]])
        return _Reached(nodes[: total[0]], groups[: total[0]], targets.moments)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_spare_numbers": []}  # workers must not share this scratch
