"""Many graphs as one, with no edges between them."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from graphnn.graph.graph import Graph
from graphnn.graph.lookup import as_graph
from graphnn.runtime.modes import is_tracing
from graphnn.runtime.pickling import kept_for_child


class Batch(Graph):
    """A `Graph` that knows which of its member graphs each node belongs to.

    Args:
        graph: all the members' edges, with each member's nodes numbered after the last's.
        sizes: the number of (target) nodes in each member, of shape [num_graphs].
    """

    def __init__(self, graph: Graph, sizes: Tensor) -> None:
        super().__init__(graph.endpoints(), *graph._arguments(), graph.relation_ids())
        sizes = torch.as_tensor(sizes, dtype=torch.int64, device=self.device)
        if sizes.dim() != 1 or (sizes < 0).any() or int(sizes.sum()) != self.num_dst:
            raise ValueError(f"the sizes of the graphs must add up to the {self.num_dst} nodes")
        nodes = torch.arange(self.num_dst, device=self.device)
        members = torch.stack([nodes, torch.repeat_interleave(sizes)])
        self._membership = Graph(members, (self.num_dst, sizes.shape[0]))

    @property
    def num_graphs(self) -> int:
        return self._membership.num_dst

    @property
    def graph_index(self) -> Tensor:
        """The member that each node belongs to, of shape [num_dst]: PyG's `batch` vector."""
        return self._membership.edge_index[1]

    def membership(self) -> Graph:
        return self._membership

    def __repr__(self) -> str:
        return f"Batch(num_graphs={self.num_graphs}, {super().__repr__().partition('(')[2]}"

    def __reduce__(self) -> tuple[Any, ...]:
        graph = super()._with_edges(self.endpoints(), self._relations)
        return Batch, (graph, kept_for_child(self._membership.in_degree()))

    def _with_edges(self, edges: Tensor, relations: Tensor | None) -> Graph:
        return Batch(super()._with_edges(edges, relations), self._membership.in_degree())

    def _moved(self, edges: Tensor) -> Graph:
        moved = self._moved_as(Batch, edges)
        moved._membership = self._membership.to(edges.device)
        if self.device.type == "cpu":  # where what depends on the ids can be found with no wait
            moved._origin, moved._membership._origin = self, self._membership
        return moved


def as_batch(graph: Any, num_nodes: int, index: Tensor | None, count: int | None) -> Graph:
    """A `Batch` as it is; other edges with PyG's `batch` vector, if any, and number of graphs."""
    graph = as_graph(graph, num_nodes)
    if index is None or isinstance(graph, Batch):
        return graph
    if index.shape != (num_nodes,):
        raise ValueError(f"batch has shape {list(index.shape)}, but there are {num_nodes} nodes")
    if count is None:
        count = torch.cat([index + 1, index.new_zeros(1)]).max().item()  # type: ignore[assignment]
    if not is_tracing() and (index.diff() < 0).any():
        raise ValueError("batch must be sorted: list the nodes graph by graph")
    joined = Batch.__new__(Batch)
    Graph.__init__(joined, graph.endpoints(), num_nodes, relations=graph.relation_ids())
    nodes = torch.arange(num_nodes, device=index.device)
    joined._membership = Graph(torch.stack([nodes, index]), (num_nodes, count))  # type: ignore[arg-type]
    return joined


def batch(graphs: Iterable[Graph]) -> Batch:
    """The disjoint union of `graphs`, each of which becomes one member.

    Nodes and edges keep their order, so features are joined with `torch.cat`.
    """
    members = list(graphs)
    if not members:
        return Batch(Graph([], 0), torch.zeros(0))
    for position, member in enumerate(members):
        if not isinstance(member, Graph):
            raise TypeError(
                f"item {position} of the batch is a {type(member).__name__}, not a Graph"
            )
        if member.device != members[0].device:
            raise ValueError(
                f"graph {position} is on {member.device}, but graph 0 on {members[0].device}"
            )
    edges = [member.endpoints() for member in members]
    counts = [(m.num_src, m.num_dst, e.shape[1]) for m, e in zip(members, edges, strict=True)]
    sizes = torch.tensor(counts, device=members[0].device).T
    starts = sizes[:2].cumsum(1) - sizes[:2]
    joined = torch.cat(edges, dim=1) + starts.repeat_interleave(sizes[2], dim=1)
    num_src, num_dst, _ = sizes.sum(1).tolist()
    is_bipartite = any(member.is_bipartite for member in members)
    if is_bipartite and any(member.shared_ids for member in members):
        raise ValueError(
            "a batch with bipartite graphs cannot hold nodes that are both source and target"
        )
    relations = [ids for member in members if (ids := member.relation_ids()) is not None]
    kinds = torch.cat(relations) if relations else None
    if kinds is not None and kinds.shape[0] != joined.shape[1]:
        raise ValueError("either every graph in a batch has relations, or none does")
    num_nodes = (num_src, num_dst) if is_bipartite else num_dst
    return Batch(Graph(joined, num_nodes, relations=kinds), sizes[1])


torch.serialization.add_safe_globals([Batch])
