"""A graph with several kinds of node and of edge."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from graphnn.graph.checks import as_count
from graphnn.graph.graph import Graph
from graphnn.graph.lookup import as_graph
from graphnn.runtime.modes import is_tracing, outside_modes

EdgeKind = tuple[str, str, str]
"""The kind of the sources, a name, and the kind of the targets."""
Metadata = tuple[Sequence[str], Sequence[EdgeKind]]


class TypedGraph:
    """Directed edges between nodes that are numbered within their kind. Immutable.

    Args:
        edges: [2, E] for each kind of edge, as in PyG's `edge_index_dict`.
        num_nodes: a count for each kind of node.

    Attributes:
        joined: all of it as one `Graph`, with one kind of node after another. An edge's relation
            is its position in `edge_kinds`.
        num_targets: how many of each kind receive messages: in a sampled block, the first few.
    """

    def __init__(self, edges: Mapping[EdgeKind, Any], num_nodes: Mapping[str, int]) -> None:
        if not is_tracing():
            num_nodes = {kind: as_count(count, "nodes") for kind, count in num_nodes.items()}
        parts = [_part(kind, ids, num_nodes) for kind, ids in edges.items()]
        self._adopt(_joined(parts, [*edges], num_nodes), [*edges], num_nodes, num_nodes)

    def _adopt(
        self,
        joined: Graph,
        edge_kinds: Sequence[EdgeKind],
        num_nodes: Mapping[str, int],
        num_targets: Mapping[str, int],
    ) -> None:
        self.joined, self.edge_kinds = joined, tuple(edge_kinds)
        self.num_nodes, self.num_targets = dict(num_nodes), dict(num_targets)

    @classmethod
    def trusting(
        cls,
        joined: Graph,
        edge_kinds: Sequence[EdgeKind],
        num_nodes: Mapping[str, int],
        num_targets: Mapping[str, int],
    ) -> "TypedGraph":
        """For graphnn's own code, whose `joined` graph is known to fit the rest."""
        graph = cls.__new__(cls)
        graph._adopt(joined, edge_kinds, num_nodes, num_targets)
        return graph

    def metadata(self) -> tuple[list[str], list[EdgeKind]]:
        """The kinds of node and of edge, as PyG's layers take them."""
        return [*self.num_nodes], [*self.edge_kinds]

    @property
    def device(self) -> torch.device:
        return self.joined.device

    @property
    def num_edges(self) -> dict[EdgeKind, int]:
        return {kind: len(ids) for kind, ids in zip(self.edge_kinds, self.edge_ids(), strict=True)}

    @property
    def edge_index_dict(self) -> dict[EdgeKind, Tensor]:
        """[2, E] for each kind of edge. Changing them does not change the graph."""
        edges, sources, targets = self.joined.edge_index, self.starts, starts_of(self.num_targets)
        return {
            kind: torch.stack([edges[0, ids] - sources[kind[0]], edges[1, ids] - targets[kind[2]]])
            for kind, ids in zip(self.edge_kinds, self.edge_ids(), strict=True)
        }

    @property
    def starts(self) -> dict[str, int]:
        """Where each kind of node begins in `joined`."""
        return starts_of(self.num_nodes)

    def edge_ids(self) -> Sequence[Tensor]:
        """For each kind of edge, the positions of its edges in `joined`."""

        def build() -> Sequence[Tensor]:
            sizes = relations.bincount(minlength=len(self.edge_kinds)).tolist()
            return relations.argsort(stable=True).split(sizes) if sizes else ()

        relations: Any = self.joined.relation_ids()
        return self.joined.derive("edges by kind", build)

    def with_reversed(self, kinds: Sequence[EdgeKind] | None = None) -> "TypedGraph":
        """With (b, "rev_" + name, a) for each (a, name, b) of `kinds`, or of the one-way kinds."""
        edges = self.edge_index_dict
        for kind in self.one_way_kinds() if kinds is None else kinds:
            edges[self.reversed_kind(kind)] = edges[kind].flip(0)
        return TypedGraph(edges, self.num_nodes)

    def reversed_kind(self, kind: EdgeKind) -> EdgeKind:
        """A name for the opposites of `kind` that no kind has yet."""
        opposite = kind[2], f"rev_{kind[1]}", kind[0]
        while opposite in self.edge_kinds:
            opposite = kind[2], f"{opposite[1]}_", kind[0]
        return opposite

    def one_way_kinds(self) -> list[EdgeKind]:
        """The kinds of edge whose opposites no kind holds."""
        edges = self.edge_index_dict

        def keys(sources: Tensor, targets: Tensor) -> Tensor:
            return (sources << 32 | targets).unique()

        def mirrors(one: EdgeKind, other: EdgeKind) -> bool:
            has_same_ends = (one[0], one[2]) == (other[2], other[0])
            return has_same_ends and torch.equal(keys(*edges[one]), keys(*edges[other].flip(0)))

        return [one for one in edges if not any(mirrors(one, other) for other in edges)]

    def to(self, device: torch.device | str) -> "TypedGraph":
        moved = self.joined.to(device)
        if moved is self.joined:
            return self
        return TypedGraph.trusting(moved, self.edge_kinds, self.num_nodes, self.num_targets)

    def __repr__(self) -> str:
        nodes = ", ".join(f"{kind}: {count:,}" for kind, count in self.num_nodes.items())
        edges = f"{self.joined.num_edges:,} edges of {len(self.edge_kinds)} kind(s)"
        return f"TypedGraph({nodes}; {edges})"

    # What follows is for graphnn's layers.

    def join(self, rows: Mapping[str, Tensor]) -> Tensor:
        """[all nodes, F], from [nodes, F] for each kind."""
        for kind, count in self.num_nodes.items():
            if kind not in rows or rows[kind].dim() != 2 or rows[kind].shape[0] != count:
                shape = [*rows[kind].shape] if kind in rows else None
                raise ValueError(f"the features of {kind!r} must be [{count}, F], not {shape}")
        return torch.cat([rows[kind] for kind in self.num_nodes])

    def split(self, rows: Tensor) -> dict[str, Tensor]:
        """[targets, ...] for each kind, from a row for each target of `joined`."""
        return dict(zip(self.num_targets, rows.split([*self.num_targets.values()]), strict=True))

    def own_edges(self) -> Graph:
        """An edge to each target from itself as a source, with its kind as the relation."""

        def build() -> Graph:
            device, sizes = self.device, [*self.num_targets.values()]
            ranges = zip(self.starts.values(), sizes, strict=True)
            sources = torch.cat([torch.arange(at, at + size, device="cpu") for at, size in ranges])
            kinds = torch.cat([sources.new_full((size,), at) for at, size in enumerate(sizes)])
            edges = torch.stack([sources, torch.arange(len(sources), device="cpu")])
            counts = self.joined.num_src, self.joined.num_dst
            return Graph(edges, counts, relations=kinds).to(device)

        return self.joined.derive("own edges", build)

    def with_own_edges(self) -> Graph:
        """`joined`, and then `own_edges` as further relations."""

        def build() -> Graph:
            joined, own = self.joined.origin(), self.own_edges().origin()
            own = own.to(joined.device)
            edges = torch.cat([joined.endpoints(), own.endpoints()], dim=1)
            kinds = joined.relation_ids(), own.relation_ids() + len(self.edge_kinds)  # type: ignore[operator]
            counts = joined.num_src, joined.num_dst
            return Graph(edges, counts, relations=torch.cat(kinds)).to(self.device)  # type: ignore[arg-type]

        return self.joined.derive("with own edges", build)


def starts_of(counts: Mapping[str, int]) -> dict[str, int]:
    return dict(zip(counts, accumulate(counts.values(), initial=0), strict=False))


def as_typed_graph(graph: Any, x: Mapping[str, Any]) -> TypedGraph:
    """`graph` itself, or that of an `edge_index_dict`, which is joined only once."""
    if isinstance(graph, TypedGraph):
        return graph
    if not (isinstance(graph, Mapping) and isinstance(x, Mapping)):
        raise TypeError("this layer takes features by kind, and a TypedGraph or edges by kind")
    num_nodes = {kind: rows.shape[0] for kind, rows in x.items()}
    if is_tracing() or not graph:
        return TypedGraph(graph, num_nodes)
    first, *others = parts = [_part(kind, ids, num_nodes) for kind, ids in graph.items()]
    kept: list[Any] = first.derive("typed", list)
    key = others, [*graph], [*num_nodes.items()]
    if not kept or kept[0] != key:
        with outside_modes():
            kept[:] = key, TypedGraph(dict(zip(graph, parts, strict=True)), num_nodes)
    return kept[1]


def _part(kind: Any, edges: Any, num_nodes: Mapping[str, int]) -> Graph:
    if not (isinstance(kind, tuple) and len(kind) == 3):
        raise TypeError(f"a kind of edge is (kind of source, name, kind of target), not {kind!r}")
    for end in kind[::2]:
        if end not in num_nodes:
            raise ValueError(f"the edges {kind} need nodes {end!r}, and there are {[*num_nodes]}")
    counts = num_nodes[kind[0]], num_nodes[kind[2]]
    try:
        part = as_graph(edges, counts)
    except ValueError as error:
        raise ValueError(f"in the edges {kind}, {error}") from None
    if (part.num_src, part.num_dst) != counts:
        raise ValueError(f"the edges {kind} join {counts} nodes, which does not fit {part}")
    return part


def _joined(parts: list[Graph], kinds: list[EdgeKind], num_nodes: Mapping[str, int]) -> Graph:
    starts, total = starts_of(num_nodes), sum(num_nodes.values())
    if not parts:
        return Graph([], total, relations=[])
    ends = [(part.endpoints(), kind) for part, kind in zip(parts, kinds, strict=True)]
    sources = torch.cat([edges[0] + starts[kind[0]] for edges, kind in ends])
    targets = torch.cat([edges[1] + starts[kind[2]] for edges, kind in ends])
    relations = [sources.new_full((part.num_edges,), at) for at, part in enumerate(parts)]
    return Graph(torch.stack([sources, targets]), total, relations=torch.cat(relations))
