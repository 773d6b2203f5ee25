"""A graph's edges in the order that a sampler draws from: by target, then relation, then time."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy
import torch
from numpy import ndarray
from torch import Tensor

from graphnn.graph.checks import MAX_SIZE
from graphnn.graph.csr import sort_by_row
from graphnn.graph.graph import Graph
from graphnn.runtime.interrupts import import_whole
from graphnn.runtime.pickling import kept_for_child


class Gaps(NamedTuple):
    """Edges to leave out of the rows of the first few nodes."""

    places: Tensor  # rising
    num_seeds: int


NO_GAPS = Gaps(torch.zeros(0, dtype=torch.int32, device="cpu"), 0)


class Windows(NamedTuple):
    """The stretches of the rows that some nodes draw from."""

    windows: Tensor
    offsets: ndarray  # [windows + 1], of the edges that will be drawn
    firsts: ndarray | slice  # [nodes + 1], the windows of each


@dataclass(frozen=True, eq=False)
class Rows:
    """A run holds the edges into a node, or with `first_runs` those of one relation."""

    graph: Graph
    starts: Tensor  # [runs + 1]
    neighbours: Tensor  # [places]
    edges: Tensor  # [places], their ids
    weights: Tensor | None = None  # [places]
    times: Tensor | None = None  # [places]
    first_runs: Tensor | None = None  # [nodes + 1]
    relations: Tensor | None = None  # [runs]
    edge_times: ndarray | None = None  # [E], in the graph's order

    @staticmethod
    def of(graph: Graph, weights: Tensor | None, by_relation: bool, times: Any) -> "Rows":
        if weights is None and times is None and not by_relation:
            return Rows(graph, *graph.csr())
        if times is not None:
            times = as_times(times, graph.num_edges, "edges")
        if weights is not None:
            weights = checked_weights(weights, graph.num_edges)
        is_kept = None if weights is None else weights.numpy() > 0
        rows = _sorted(graph, is_kept, by_relation, times)
        return rows if weights is None else replace(rows, weights=weights[rows.edges])

    def windows(
        self, nodes: ndarray, moments: Tensor | None, fanout: int, gaps: Gaps = NO_GAPS
    ) -> Windows:
        kernels, count = import_whole("graphnn.graph.sampling.cpu"), len(nodes)
        firsts: Any = slice(None)
        if self.first_runs is not None:
            runs = self.first_runs.numpy()
            firsts = numpy.append(0, (runs[nodes + 1] - runs[nodes]).cumsum())
            count = int(firsts[-1])
        windows = torch.from_numpy(numpy.empty((count, kernels.WINDOW), numpy.int32))
        offsets = numpy.empty(count + 1, numpy.int64)
        kernels.find_windows(
            (),
            1,
            torch.from_numpy(nodes),
            moments,
            len(nodes),
            self.first_runs,
            self.relations,
            self.starts,
            self.times,
            gaps.places,
            len(gaps.places),
            gaps.num_seeds,
            fanout,
            windows,
            torch.from_numpy(offsets),
        )
        return Windows(windows, offsets, firsts)

    def from_csr(self, places: ndarray) -> Tensor:
        """Rising places in the graph's own `csr` as rising places here, less any not here."""
        if self.edges is self.graph.csr().edge:
            return torch.from_numpy(places)
        found = self._place_of_edge[self.graph.csr().edge.numpy()[places]]
        return torch.from_numpy(numpy.sort(found[found >= 0]))

    def degrees(self, nodes: Tensor, moments: Tensor | None) -> Tensor:
        """[2, nodes]: their edges from other nodes and from themselves, up to any `moments`."""
        if moments is None:
            return torch.stack([row.index_select(0, nodes) for row in _degrees(self.graph)])
        total, loops = (rows._count(nodes.numpy(), moments) for rows in self._all_and_loops)
        return torch.from_numpy(numpy.stack([total - loops, loops]).astype(numpy.int32))

    def _count(self, nodes: ndarray, moments: Tensor) -> ndarray:
        found = self.windows(nodes, moments, MAX_SIZE)
        return numpy.diff(found.offsets[found.firsts])

    @cached_property
    def _all_and_loops(self) -> tuple["Rows", "Rows"]:
        graph, times = self.graph, self.edge_times
        sources, targets = graph.endpoints().numpy()
        is_whole = len(self.edges) == graph.num_edges
        every = replace(self) if is_whole else _sorted(graph, None, False, times)
        return every, _sorted(graph, sources == targets, False, times)

    @cached_property
    def _place_of_edge(self) -> ndarray:
        places = numpy.full(self.graph.num_edges, -1, numpy.int32)
        places[self.edges.numpy()] = numpy.arange(len(self.edges))
        return places

    def __getstate__(self) -> dict[str, Any]:
        # Sending a tensor to a process moves it, and the graph's kernels keep these addresses.
        own = {name: getattr(self, name) for name in self.__dataclass_fields__}
        shared = ("starts", "neighbours", "edges")
        return own | {name: kept_for_child(own[name].clone()) for name in shared}


def as_times(times: Any, count: int, what: str) -> ndarray:
    """float64 [count]. Dates become days since 1970."""
    given = times.numpy(force=True) if isinstance(times, Tensor) else numpy.asarray(times)
    if given.dtype.kind == "M":
        given = (given - numpy.datetime64(0, "s")) / numpy.timedelta64(1, "D")
    if given.shape != (count,) or (count and given.dtype.kind not in "iuf"):
        raise ValueError(
            f"{count} {what} need as many times, as numbers or dates, and not {given.dtype} "
            f"of shape {[*given.shape]}"
        )
    found = given.astype(numpy.float64, copy=False)
    if numpy.isnan(found).any():
        raise ValueError(f"the time at position {numpy.isnan(found).argmax()} of the {what} is NaN")
    if given.dtype.kind in "iu" and (found.astype(given.dtype) != given).any():
        raise ValueError(f"the times of the {what} have too many digits; use a coarser unit")
    return found


def _sorted(
    graph: Graph, is_kept: ndarray | None, by_relation: bool, times: ndarray | None
) -> Rows:
    """Stable sorts, from the least key to the chief one."""
    sources, targets = graph.endpoints()
    order = torch.arange(graph.num_edges, dtype=torch.int32, device="cpu")
    if is_kept is not None:
        order = order[torch.from_numpy(is_kept)]
    if times is not None:
        order = order[torch.from_numpy(times)[order].argsort(stable=True)]
    relations = graph.relation_ids() if by_relation else None
    if relations is not None and len(order):
        keys = relations[order]
        order = sort_by_row(torch.stack([order, keys]), 1, int(keys.max()) + 1).neighbour
    offsets, order, _ = sort_by_row(torch.stack([order, targets[order]]), 1, graph.num_dst)
    own_times = None if times is None else torch.from_numpy(times)[order]
    rows = Rows(graph, offsets, sources[order], order, times=own_times, edge_times=times)
    if relations is None:
        return rows
    kinds = relations[order]
    begins_run = torch.ones(len(order) + 1, dtype=torch.bool, device="cpu")
    begins_run[1:-1] = kinds[1:] != kinds[:-1]
    begins_run[offsets] = True
    starts = begins_run.nonzero().squeeze(1).int()
    first_runs = torch.searchsorted(starts, offsets, out_int32=True)
    return replace(rows, starts=starts, first_runs=first_runs, relations=kinds[starts[:-1]])


def _degrees(graph: Graph) -> Tensor:
    def build() -> Tensor:
        sources, targets = graph.endpoints()
        loops = targets[sources == targets].bincount(minlength=graph.num_dst).int()
        return torch.stack([graph.csr().offsets.diff() - loops, loops])

    return graph.derive("degrees", build)


def checked_weights(weights: Tensor, num_edges: int) -> Tensor:
    weights = torch.as_tensor(weights).detach().to("cpu", torch.float64)
    if weights.shape != (num_edges,):
        raise ValueError(f"weights has shape {list(weights.shape)}, for {num_edges} edges")
    if (faults := (~(weights.isfinite() & (weights >= 0))).nonzero()).numel():
        edge = int(faults[0])
        raise ValueError(f"edge {edge} has weight {float(weights[edge])}, so it cannot be drawn")
    return weights
