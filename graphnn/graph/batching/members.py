"""Picks member graphs out of a large batch, with no Python work per graph."""

from typing import NamedTuple

import numpy
import torch
from torch import Tensor

from graphnn.graph.batching.batch import Batch
from graphnn.graph.checks import as_count
from graphnn.graph.graph import Graph
from graphnn.runtime.interrupts import import_whole
from graphnn.runtime.modes import outside_modes

_TASK_NUMBERS = 1 << 15


class Ranges(NamedTuple):
    """The rows `starts[g]:starts[g + 1]` of each member `g` in `ids`, which are `total` in all."""

    starts: Tensor
    ids: Tensor
    total: int

    def copy(self, rows: Tensor, dtype: torch.dtype) -> Tensor:
        """Those of the contiguous `rows`. Only flags change type, to float32 or float64."""
        copy_ranges = import_whole("graphnn.graph.batching.cpu").copy_ranges
        out = torch.empty((self.total, *rows.shape[1:]), dtype=dtype, device="cpu")
        if count := out.numel():
            width, source, target = count // self.total, rows, out
            if dtype == rows.dtype:
                width *= rows.itemsize
                source, target = (t.view(-1).view(torch.uint8) for t in (rows, out))
            tasks = min(count // _TASK_NUMBERS + 1, torch.get_num_threads())
            copy_ranges(
                (), tasks, tasks, self.ids, self.ids.shape[0], self.starts, width, source, target
            )
        return out


class Members:
    """Where each member's nodes and edges lie in `batch`, whose edges follow its members' order."""

    def __init__(self, batch: Batch) -> None:
        if batch.is_bipartite or batch.device.type != "cpu":
            raise ValueError("a set of graphs needs a batch on the CPU, with one node set each")
        owners = batch.membership().endpoints()[1].numpy()
        sources, targets = owners[batch.endpoints().numpy()]
        if (sources != targets).any() or (numpy.diff(targets) < 0).any():
            raise ValueError("the edges must be listed graph by graph, and none may join two")
        ids = numpy.arange(batch.num_graphs + 1)
        self.batch = batch
        self._starts = numpy.stack([owners.searchsorted(ids), targets.searchsorted(ids)])
        self._sizes = numpy.diff(self._starts)
        self._node_starts, self._edge_starts = map(torch.from_numpy, self._starts)

    def take(self, members: numpy.ndarray) -> tuple[Batch, Ranges, Ranges]:
        """A batch of these `members`, and where its nodes and its edges came from."""
        renumber = import_whole("graphnn.graph.batching.cpu").renumber
        count = len(members)
        members = members.astype(numpy.int64)
        if count and members.view(numpy.uint64).max() >= self._sizes.shape[1]:
            raise IndexError(
                f"there are {self._sizes.shape[1]} graphs, so an index is out of range"
            )
        num_nodes, num_edges = self._sizes.take(members, axis=1).sum(1).tolist()
        with outside_modes():
            ids = torch.from_numpy(members)
            edges = torch.from_numpy(numpy.empty((2, as_count(num_edges, "edges")), numpy.int32))
            owners = torch.from_numpy(numpy.empty((2, as_count(num_nodes, "nodes")), numpy.int32))
            old = self.batch.endpoints()
            renumber(
                (), 1, ids, count, self._node_starts, self._edge_starts, old, old.shape[1],
                edges, num_edges, owners, num_nodes,
            )  # fmt: skip
            batch = Batch.trusting(edges, num_nodes, num_nodes, False, True)
            batch._membership = Graph.trusting(owners, num_nodes, count, True, False)
            edge_ranges = Ranges(self._edge_starts, ids, num_edges)
            if (relations := self.batch.relation_ids()) is not None:
                batch._relations = edge_ranges.copy(relations, relations.dtype)
        return batch, Ranges(self._node_starts, ids, num_nodes), edge_ranges
