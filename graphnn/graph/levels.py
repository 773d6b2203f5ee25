"""The order in which a sweep visits a directed acyclic graph."""

from typing import Any, NamedTuple

import numpy
import torch
from torch import Tensor

from graphnn.graph.graph import Graph
from graphnn.graph.structured.bands import Band, Structured, complete_bipartite
from graphnn.runtime.interrupts import import_whole


class Level(NamedTuple):
    """The nodes whose longest path from a start has one length.

    A state is sent once along each edge that leaves its level, so the sources of `graph` are
    the edges that arrive here, in the order of the levels that they left.
    """

    graph: Graph
    senders: Tensor | Graph | None  # the node that each leaving edge leaves; None if in order
    receivers: list[int]  # the levels that those edges lead to
    counts: list[int]  # and how many lead to each


class Schedule(NamedTuple):
    levels: list[Level]
    order: Tensor | None  # the nodes level by level; None if they already are
    position: Tensor | None  # its inverse


class Packed(Structured):
    """The chains of a `PackedSequence`: step `t` has a node for the first `batch_sizes[t]`."""

    def __init__(self, batch_sizes: Tensor, num_nodes: int, device: torch.device) -> None:
        super().__init__(num_nodes, num_nodes, False, device)
        self.batch_sizes = batch_sizes

    def ends(self) -> Tensor:
        """The last node of each chain."""
        sizes = self.batch_sizes
        chains = torch.arange(int(sizes[0]), device=sizes.device)
        last_step = torch.searchsorted(-sizes, -chains) - 1
        return ((sizes.cumsum(0) - sizes)[last_step] + chains).to(self.device)

    def __repr__(self) -> str:
        return f"{int(self.batch_sizes[0])} chains of up to {len(self.batch_sizes)} nodes"

    def _list_edges(self) -> Tensor:
        sizes = self.batch_sizes
        if sizes.sum() != self._num_dst or (sizes.diff() > 0).any() or sizes[-1] < 1:
            raise ValueError(f"batch_sizes must fall, and add up to the {self._num_dst} rows")
        targets = torch.arange(int(sizes[0]), self._num_dst, device=sizes.device)
        sources = targets - sizes[:-1].repeat_interleave(sizes[1:])
        return torch.stack([sources, targets]).to(self.device, torch.int32)


def schedule(dag: Graph) -> Schedule:
    """The levels of `dag`, found in linear time and kept with it. A cycle is an error."""
    if dag.is_bipartite:
        raise ValueError(f"a sweep needs one set of nodes, not the two of {dag}")
    return dag.derive("schedule", lambda: _schedule(dag))


def _schedule(dag: Graph) -> Schedule:
    longest_paths = import_whole("graphnn.graph.longest_paths").longest_paths

    def tensor(ids: Any) -> Tensor:
        return torch.from_numpy(ids).to(dag.device)

    level = longest_paths(dag.endpoints().cpu().contiguous(), dag.num_nodes)
    sources, targets = dag.endpoints().cpu().numpy()
    sizes, order = numpy.bincount(level, minlength=1), level.argsort(kind="stable")
    position = order.argsort()
    local = position - (sizes.cumsum() - sizes)[level]
    leaves, arrives = level[sources], level[targets]
    by_sender = numpy.lexsort((local[targets], arrives, leaves))
    row = numpy.empty_like(by_sender)
    row[numpy.lexsort((local[targets], leaves, arrives))] = numpy.arange(len(row))
    sent = numpy.split(by_sender, numpy.bincount(leaves, minlength=len(sizes)).cumsum()[:-1])
    arrivals = numpy.bincount(arrives, minlength=len(sizes)).cumsum()[:-1]
    received = numpy.split(arrives.argsort(kind="stable"), arrivals)
    levels = []
    for size, incoming, outgoing in zip(sizes.tolist(), received, sent, strict=True):
        graph = complete_bipartite(0, size, dag.device)
        if len(incoming):
            rows, nodes = row[incoming] - row[incoming].min(), local[targets[incoming]]
            if len(incoming) == size and (rows == nodes).all():
                graph = pairing(size, dag.device)
            else:
                graph = Graph(tensor(numpy.stack([rows, nodes])), (len(incoming), size))
        picks, senders = local[sources[outgoing]], None
        if len(picks) and numpy.bincount(picks).max() > 1:
            edges = numpy.stack([picks, numpy.arange(len(picks))])
            senders = Graph(tensor(edges), (size, len(picks)))  # its gradient repeats exactly
        elif not _is_identity(picks, size):
            senders = tensor(picks)  # type: ignore[assignment]
        receivers, counts = numpy.unique(arrives[outgoing], return_counts=True)
        levels.append(Level(graph, senders, receivers.tolist(), counts.tolist()))
    if _is_identity(order, len(order)):
        return Schedule(levels, None, None)
    return Schedule(levels, tensor(order), tensor(position))


def pairing(size: int, device: torch.device) -> Graph:
    """An edge from source `i` to target `i`."""
    return Band(size, size, 0, 0, True, device)


def _is_identity(ids: Any, size: int) -> bool:
    return len(ids) == size and bool((ids == numpy.arange(size)).all())


class Extremes(NamedTuple):
    """The nodes that no edge enters and that no edge leaves, and how they are connected."""

    starts: Tensor
    ends: Tensor
    start_parts: Graph  # from each start to its connected component
    end_parts: Graph


def extremes(dag: Graph) -> Extremes:
    """The starts and ends of `dag` in node order; packed chains keep their own order."""

    def build() -> Extremes:
        from scipy.sparse.csgraph import connected_components

        count, labels = connected_components(dag.to_scipy(), directed=False)
        part = torch.from_numpy(labels).to(dag.device, torch.int64)
        starts = (dag.in_degree() == 0).nonzero().squeeze(1)
        is_end = dag.out_degree() == 0
        ends = dag.ends() if isinstance(dag, Packed) else is_end.nonzero().squeeze(1)
        parts = [
            Graph(torch.stack([torch.arange(len(n), device=dag.device), part[n]]), (len(n), count))
            for n in (starts, ends)
        ]
        return Extremes(starts, ends, *parts)

    return dag.derive("extremes", build)
