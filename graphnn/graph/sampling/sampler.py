"""Draws the neighbourhoods of some nodes, as a block for each layer."""

import hashlib
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy
import torch
from torch import Tensor

from graphnn.graph.checks import MAX_SIZE, as_count, as_ids
from graphnn.graph.graph import Graph
from graphnn.graph.sampling.block import Block
from graphnn.graph.sampling.edge_search import places_between
from graphnn.runtime.interrupts import import_whole
from graphnn.runtime.modes import outside_modes
from graphnn.runtime.pickling import kept_for_child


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


class _Gaps(NamedTuple):
    """Edges to leave out of a CSR's rows."""

    places: Tensor  # rising
    of_seeds: Tensor  # [seeds, 2], the first of each seed's own and their count

    @staticmethod
    def at(places: numpy.ndarray, starts: Tensor, seeds: numpy.ndarray) -> "_Gaps":
        of_seeds = places.searchsorted(starts.numpy()[seeds[:, None] + (0, 1)])
        of_seeds[:, 1] -= of_seeds[:, 0]
        return _Gaps(torch.from_numpy(places), torch.from_numpy(of_seeds))

    @property
    def counts(self) -> numpy.ndarray:
        return self.of_seeds.numpy()[:, 1]


_NO_GAPS = _Gaps(
    torch.zeros(0, dtype=torch.int32, device="cpu"),
    torch.zeros(0, 2, dtype=torch.int64, device="cpu"),
)


class Sampler:
    """Draws `fanouts[h]` different edges into each node within `h` hops, or all for -1.

    With `weights` [E], each draw is in proportion to them, and an edge of weight 0 is never drawn.
    """

    def __init__(self, graph: Graph, fanouts: Sequence[int], weights: Tensor | None = None) -> None:
        if not isinstance(graph, Graph):
            raise TypeError(f"sampling needs a Graph, not {type(graph).__name__}")
        self.fanouts = [*map(operator.index, fanouts)]
        if not self.fanouts or min(self.fanouts) < -1:
            raise ValueError(f"fanouts needs a count, or -1 for all, per layer, not {self.fanouts}")
        self.graph, self.num_nodes = graph.to("cpu"), graph.num_nodes
        self._starts, self._neighbours, edge_ids = self.graph.csr()
        self._weights = self._kept = None
        if weights is not None:
            self._weights = _checked_weights(weights, graph.num_edges).index_select(0, edge_ids)
            if not self._weights.all():
                self._kept = kept = self._weights.nonzero().squeeze(1).int()
                self._starts = torch.searchsorted(kept, self._starts, out_int32=True)
                self._neighbours, self._weights = self._neighbours[kept], self._weights[kept]
        self._spare_numbers: list[Tensor] = []

    def blocks(self, seeds: Tensor, seed: int, hidden: Tensor | None = None) -> list[Block]:
        """The first layer's block comes first, and the last one's targets are `seeds`.

        They are drawn as from a graph that has no edge, either way, between the pairs in `hidden`
        [2, H], whose nodes must all be seeds.
        """
        with outside_modes():
            nodes, blocks = node_list(seeds, self.num_nodes, "seeds").numpy(), []
            gaps, lost = (_NO_GAPS, None) if hidden is None else self._hide(hidden.numpy(), nodes)
            for hop, fanout in enumerate(self.fanouts):
                edges, offsets, places = self._draw(nodes, fanout, derived_seed(seed, hop), gaps)
                nodes = self._number(nodes, edges[0], offsets)
                places = places if self._kept is None else self._kept.index_select(0, places)
                ids = torch.from_numpy(nodes)
                blocks.append(Block.of(self.graph, ids, edges, offsets, places, lost))
        return blocks[::-1]

    def _hide(self, pairs: numpy.ndarray, seeds: numpy.ndarray) -> tuple[_Gaps, Tensor]:
        """The gaps in the rows that are drawn from, and what the seeds' `Block.degrees` lose."""
        starts, places = self.graph.csr().offsets, places_between(self.graph, pairs)
        gaps = _Gaps.at(places, starts, seeds)
        lost = numpy.zeros((2, len(seeds)), numpy.int32)
        if (is_loop := pairs[0] == pairs[1]).any():
            lost[1] = _Gaps.at(places_between(self.graph, pairs[:, is_loop]), starts, seeds).counts
        lost[0] = gaps.counts - lost[1]
        if self._kept is not None:  # those rows lack the edges of weight 0
            kept = self._kept.numpy()
            first, end = kept.searchsorted(places), kept.searchsorted(places, side="right")
            gaps = _Gaps.at(first[first < end].astype(numpy.int32), self._starts, seeds)
        return gaps, torch.from_numpy(lost)

    def _draw(self, nodes: numpy.ndarray, fanout: int, key: int, gaps: _Gaps) -> tuple[Tensor, ...]:
        kernels = import_whole("graphnn.graph.sampling.cpu")
        count, ids = len(nodes), torch.from_numpy(nodes)
        own_gaps = gaps.of_seeds, gaps.of_seeds.shape[0]
        offsets = numpy.empty(count + 1, numpy.int64)
        limit = fanout if 0 <= fanout < MAX_SIZE else MAX_SIZE
        kernels.count_draws(
            (), 1, ids, count, self._starts, *own_gaps, limit, torch.from_numpy(offsets)
        )
        total = as_count(offsets[-1], "edges")
        offsets, (edges, places) = offsets.astype(numpy.int32), _room(total)
        times = None if self._weights is None else torch.from_numpy(numpy.empty(total))
        kernels.draw_edges(
            (), -(-count // kernels.TASK_NODES), key, ids, count, self._starts, self._neighbours,
            gaps.places, *own_gaps, self._weights, times,
            *map(torch.from_numpy, (offsets, places, *edges)),
        )  # fmt: skip
        return tuple(map(torch.from_numpy, (edges, offsets, places)))

    def _number(self, targets: numpy.ndarray, sources: Tensor, offsets: Tensor) -> numpy.ndarray:
        kernels = import_whole("graphnn.graph.sampling.cpu")
        count = len(targets)
        nodes = numpy.empty(count + min(len(sources), self.num_nodes) + 1, numpy.int64)
        nodes[:count], total = targets, numpy.empty(1, numpy.int64)
        try:
            numbers = self._spare_numbers.pop()
        except IndexError:  # each thread needs its own
            numbers = torch.zeros(self.num_nodes, dtype=torch.int32, device="cpu")
        kernels.number_sources(
            (),
            1,
            sources,
            offsets,
            torch.from_numpy(nodes),
            count,
            numbers,
            torch.from_numpy(total),
        )
        self._spare_numbers.append(numbers)
        return nodes[: total[0]]

    def __getstate__(self) -> dict[str, Any]:
        # Sending a tensor to a process moves it, and the graph's kernels keep these addresses.
        rows = {"_starts": self._starts, "_neighbours": self._neighbours}
        copies = {name: kept_for_child(tensor.clone()) for name, tensor in rows.items()}
        return {**vars(self), **copies, "_spare_numbers": []}  # workers must not share this scratch


def _room(num_edges: int) -> tuple[numpy.ndarray, numpy.ndarray]:
    return numpy.empty((2, num_edges), numpy.int32), numpy.empty(num_edges, numpy.int32)


def _checked_weights(weights: Tensor, num_edges: int) -> Tensor:
    weights = torch.as_tensor(weights).detach().to("cpu", torch.float64)
    if weights.shape != (num_edges,):
        raise ValueError(f"weights has shape {list(weights.shape)}, for {num_edges} edges")
    if (faults := (~(weights.isfinite() & (weights >= 0))).nonzero()).numel():
        edge = int(faults[0])
        raise ValueError(f"edge {edge} has weight {float(weights[edge])}, so it cannot be drawn")
    return weights
