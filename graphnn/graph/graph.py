"""The immutable graph."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakValueDictionary

import numpy
import torch
from torch import Tensor

from graphnn.graph import convert
from graphnn.graph.checks import (
    TINY,
    as_count,
    as_edge_tensor,
    as_plain,
    as_relations,
    checked_copy,
    own_copy,
    without_transforms,
)
from graphnn.graph.counts import UNKNOWN, Counts, counted, positions
from graphnn.graph.csr import Csr, Segments, in_bands, sort_by_row, split_hubs
from graphnn.graph.forms import KeepsForms
from graphnn.runtime import html
from graphnn.runtime.modes import is_plain_eager, is_tracing, outside_modes
from graphnn.runtime.pickling import kept_for_child
from graphnn.runtime.transfers import GPUS, sent

if TYPE_CHECKING:
    import networkx
    import scipy.sparse
    import torch_geometric.data

    from graphnn.graph.structured.sites import Sites

Key = tuple[Tensor, int, int, bool, str]

OWNERS: "WeakValueDictionary[int, Graph]" = WeakValueDictionary()
"""Graphs by the address of their edges, so that compiled code finds their derived forms."""


class Graph(KeepsForms):
    """Directed edges from source nodes to target nodes. Immutable, and without features.

    Args:
        edge_index: node ids of shape [2, E], with sources in row 0. It is copied.
        num_nodes: a count, or `(num_src, num_dst)` for edges between two node sets.
            By default, one more than the largest id.
        shared_ids: with two counts, says that source `i` and target `i` are the same node,
            as in a sampled neighbourhood. Only then can such a graph have self-loops.
        relations: each edge's kind, as ids from 0 of shape [E]. Convolutions and `RGCNConv`
            have a matrix for each.
    """

    grids: "tuple[Sites, Sites] | None" = None
    """The grids of the sources and of the targets, if they are sites."""
    counts: Counts = UNKNOWN
    _origin: "Graph | None" = None  # the same on the host, kept where sizes may be asked for
    _relations: Tensor | None = None
    _is_tiny = False

    def __init__(
        self,
        edge_index: Any,
        num_nodes: int | tuple[int, int] | None = None,
        shared_ids: bool = False,
        relations: Any = None,
    ) -> None:
        edges = as_edge_tensor(edge_index)
        if num_nodes is None:
            num_nodes = max(int(edges.max()) + 1, 0) if edges.shape[1] else 0
        if isinstance(num_nodes, tuple | list):
            if len(num_nodes) != 2:
                raise ValueError(
                    f"num_nodes must be a count or (num_src, num_dst), not {num_nodes}"
                )
            num_src, num_dst = num_nodes
        else:
            num_src, num_dst, shared_ids = num_nodes, num_nodes, True
        # While tracing, ids have no values yet: each kernel call checks them when it runs.
        if not is_tracing():
            num_src, num_dst = as_count(num_src, "nodes"), as_count(num_dst, "nodes")
            as_count(edges.shape[1], "edges")
            with outside_modes():
                edges = as_plain(without_transforms(edges))
                if edges.is_cpu or edges.device.type not in GPUS:
                    edges = checked_copy(edges, num_src, num_dst)
                else:
                    self.counts = counted(edges, num_src, num_dst, edges.device)
                    edges = own_copy(edges)
        if relations is not None:
            self._relations = as_relations(relations, edges)
        self._adopt(edges, num_src, num_dst, isinstance(num_nodes, tuple | list), shared_ids)

    def _adopt(
        self, edges: Tensor, num_src: int, num_dst: int, is_bipartite: bool, shared_ids: bool
    ) -> None:
        self._forms: dict[Hashable, Any] | None = None
        if not is_tracing():
            self._forms = {}
            OWNERS[edges.data_ptr()] = self
            self._is_tiny = edges.is_cpu and edges.shape[1] < TINY and max(num_src, num_dst) <= TINY
        self._edges, self._device = edges, edges.device
        self._num_src, self._num_dst = num_src, num_dst
        self._is_bipartite, self._shared_ids = is_bipartite, shared_ids

    @property
    def num_src(self) -> int:
        return self._num_src

    @property
    def num_dst(self) -> int:
        return self._num_dst

    @property
    def num_edges(self) -> int:
        return self.endpoints().shape[1]

    @property
    def is_bipartite(self) -> bool:
        """Whether sources and targets are numbered separately."""
        return self._is_bipartite

    @property
    def shared_ids(self) -> bool:
        """Whether source `i` and target `i` are the same node."""
        return self._shared_ids

    @property
    def num_nodes(self) -> int:
        if self._is_bipartite:
            raise ValueError(f"{self} has two node sets; use num_src and num_dst")
        return self._num_dst

    @property
    def device(self) -> torch.device:
        return self._device

    @property
    def edge_index(self) -> Tensor:
        """The edges as int64 ids of shape [2, E]. Changing them does not change the graph."""
        edges = self.derive("edge_index", lambda: self.endpoints().to(torch.int64, copy=True))
        if not is_tracing() and self._forms is not None and edges._version:
            self.forget("edge_index")
            return self.edge_index
        return edges

    @property
    def relations(self) -> Tensor | None:
        """A copy of each edge's relation, of shape [E], if the edges have them."""
        ids = self.relation_ids()
        return None if ids is None else ids.to(torch.int64, copy=True)

    def in_degree(self) -> Tensor:
        """The number of edges into each target, of shape [num_dst]."""
        if self.is_tiny():
            counts = numpy.bincount(self.endpoints().numpy()[1], minlength=self._num_dst)
            return torch.from_numpy(counts)
        targets = self.endpoints()[1].long()
        return targets.new_zeros(self._num_dst).index_add_(0, targets, torch.ones_like(targets))

    def out_degree(self) -> Tensor:
        """The number of edges out of each source, of shape [num_src]."""
        return self.reversed().in_degree()

    def reversed(self) -> "Graph":
        """The same edges in the same order, each pointing the other way."""
        return views.Reversed(self)

    def with_self_loops(self, keep_existing: bool = False) -> "Graph":
        """The edges in order, less any loops unless `keep_existing`, and then a loop per node.

        Between two separate node sets there are no loops, and the graph is unchanged. Otherwise
        the result has no relations, since the new loops would lack one.
        """
        if not self._shared_ids:
            return self
        return views.SelfLooped(self if keep_existing else self.without_self_loops())

    def without_self_loops(self) -> "Graph":
        """The edges that are not loops, in order."""
        return views.Loopless(self) if self._shared_ids else self

    def to(self, device: torch.device | str) -> "Graph":
        """This graph on `device`, with any sorting that has been done. No GPU is waited for."""
        if is_tracing() or self.is_traced():
            edges = self.endpoints().to(device)
            return self if edges.device == self.device else self._with_edges(edges, self._relations)
        with outside_modes():
            edges = sent(self.endpoints(), device)
            return self if edges.device == self.device else self._moved(edges)

    def membership(self) -> "Graph":
        """An edge from each target node to the graph that it belongs to."""

        def build() -> Graph:
            nodes = torch.arange(self._num_dst, device=self.device)
            return Graph(torch.stack([nodes, torch.zeros_like(nodes)]), (self._num_dst, 1))

        return self.derive("membership", build)

    @staticmethod
    def from_networkx(graph: "networkx.Graph") -> "Graph":
        """Nodes are numbered in networkx's order. An undirected edge becomes one each way."""
        return Graph(convert.networkx_edges(graph)[0], len(graph))

    @staticmethod
    def from_scipy(matrix: Any) -> "Graph":
        """A non-zero `matrix[i, j]` is an edge from `i` to `j`; bipartite unless square."""
        edges, _, num_nodes = convert.scipy_edges(matrix)
        return Graph(edges, num_nodes)

    @staticmethod
    def from_pyg(data: "torch_geometric.data.Data") -> "Graph":
        """The topology of a PyG `Data`. A PyG `Batch` gives a `Batch`."""
        from graphnn.graph.batching.batch import Batch

        graph = Graph(*convert.pyg_edges(data))
        offsets = getattr(data, "ptr", None)
        return graph if offsets is None else Batch(graph, offsets.diff())

    def to_networkx(self) -> "networkx.DiGraph":
        """A `DiGraph`, or a `MultiDiGraph` if an edge is repeated."""
        return convert.to_networkx(self.edge_index, range(self.num_nodes), {}, {})

    def to_scipy(self) -> "scipy.sparse.coo_array":
        """A matrix with an entry of 1 at `[source, target]` for each edge."""
        return convert.to_scipy(self.edge_index, None, (self._num_src, self._num_dst))

    def to_pyg(self) -> "torch_geometric.data.Data":
        from torch_geometric.data import Data

        return Data(edge_index=self.edge_index.clone(), num_nodes=self.num_nodes)

    def __repr__(self) -> str:
        return f"Graph(num_nodes={self._arguments()[0]}, num_edges={self.num_edges})"

    def _repr_html_(self) -> str:
        """It shows only what is known without listing a structured graph's edges."""
        facts = (
            {"sources": self._num_src, "targets": self._num_dst}
            if self._is_bipartite
            else {"nodes": self._num_dst}
        )
        facts["edges"] = self.num_edges
        row = [*(f"{count:,}" for count in facts.values()), self.device]
        return html.table([*facts, "device"], [row], repr(self))

    def __reduce__(self) -> tuple[Any, ...]:
        # Through the constructor: derived forms are left behind and the ids checked again.
        edges, relations = kept_for_child(self.endpoints().clone()), kept_for_child(self.relations)
        return Graph, (edges, *self._arguments(), relations)

    def _arguments(self) -> tuple[int | tuple[int, int], bool]:
        counts = (self._num_src, self._num_dst) if self._is_bipartite else self._num_dst
        return counts, self._shared_ids

    def _with_edges(self, edges: Tensor, relations: Tensor | None) -> "Graph":
        return Graph(edges, *self._arguments(), relations)

    def _moved(self, edges: Tensor) -> "Graph":
        """With `edges`, which are its own on another device, and so need no check."""
        return self._moved_as(Graph, edges)

    def _moved_as[G: Graph](self, kind: type[G], edges: Tensor) -> G:
        sizes, device = (self._num_src, self._num_dst), edges.device
        moved = kind.trusting(edges, *sizes, self._is_bipartite, self._shared_ids)
        moved._forms = _sorted_forms(self._forms or {}, device)
        is_from_host = self.device.type == "cpu" and device.type in GPUS
        if device.type in GPUS:
            moved.counts = counted(self._edges, *sizes, device) if is_from_host else self.counts
        if self._relations is not None:
            moved._relations = sent(self._relations, device)
            moved._origin = self if is_from_host else None
        return moved

    # What follows is for graphnn's operators. Kernels trust these tensors: never write to them.

    @classmethod
    def trusting(
        cls, edges: Tensor, num_src: int, num_dst: int, is_bipartite: bool, shared_ids: bool
    ) -> Self:
        """A graph that takes over contiguous int32 `edges`, which a kernel has just made."""
        graph = cls.__new__(cls)
        graph._adopt(edges, num_src, num_dst, is_bipartite, shared_ids)
        return graph

    def endpoints(self) -> Tensor:
        """The graph's own [2, E] ids."""
        return self._edges

    def endpoint_rows(self) -> tuple[Tensor, ...]:
        """The two rows of `endpoints`."""
        return self.derive("endpoint_rows", lambda: self.endpoints().unbind())

    def relation_ids(self) -> Tensor | None:
        """The graph's own [E] relations."""
        return self._relations

    def own_weights(self, dtype: torch.dtype) -> Tensor | None:
        """[E], by which a message that takes the graph's own relations is scaled."""
        return None

    def csr(self) -> Csr:
        """The edges grouped by target."""
        return self.derive("csr", lambda: self._sort(by=1))

    def segments(self) -> Segments:
        """The edges grouped by target and cut into even pieces of work."""
        return self.derive("segments", lambda: split_hubs(self.csr(), self.most_cuts(1)))

    def most_cuts(self, by: int, new_loops: int = 0) -> int | None:
        """Of the hubs at the end `by`, once each node has gained `new_loops`; if it is known."""
        return self.counts.cuts[by] if new_loops <= 1 else None

    def num_loops(self) -> int | None:
        """If it is known without looking."""
        return self.counts.loops

    def origin(self) -> "Graph":
        """The same edges and relations on the host, if they are still there; or else this graph."""
        return self._origin or self

    def bands(self) -> Segments | None:
        """The edges grouped by target, for a kernel that needs a few whole rows at a time."""
        return self.derive("bands", lambda: in_bands(self.csr()))

    def incidence(self) -> "Graph":
        """The graph from each edge to its target: reducing over it reduces edge data."""
        return views.Incidence(self)

    def standalone(self) -> "Graph":
        """The edges alone, in a graph that refers to no other, so that another may keep it."""
        sizes = self._num_src, self._num_dst
        graph = Graph.trusting(self.endpoints(), *sizes, self._is_bipartite, self._shared_ids)
        graph._is_tiny, graph.counts = self._is_tiny, self.counts
        return graph

    def lookup(self) -> Tensor | None:
        """Each target's only source, if the graph is known to give each exactly one."""
        return None

    def loops(self) -> tuple[Tensor, Tensor]:
        """The ids of the edges that are not self-loops, and of each node's last loop or -1."""

        def build() -> tuple[Tensor, Tensor]:
            sources, targets = self.endpoints()
            is_loop = sources == targets
            count = None if is_tracing() else self.num_loops()
            found = positions(is_loop, count)
            last = found.new_full((min(self._num_src, self._num_dst),), -1)
            last = last.scatter_reduce(0, targets[found].long(), found, "amax")
            return positions(~is_loop, None if count is None else len(is_loop) - count), last

        return self.derive("loops", build)

    def key(self) -> Key:
        """This graph as a tensor, numbers and text, which is what a tracer can record."""
        return self._edges, self._num_src, self._num_dst, self._shared_ids, ""

    def num_given_edges(self) -> int:
        """Those that it was made from, before any self-loops. Nothing is listed to count them."""
        return self.num_edges

    def is_traced(self) -> bool:
        """Whether the graph was made while tracing, and so holds no checked ids."""
        return self._forms is None

    def is_tiny(self) -> bool:
        """Whether the number of calls is all that counts, and NumPy, with cheaper ones, may run.

        That takes few edges before any self-loops, on the CPU, and no tracer or transform.
        """
        return is_plain_eager() and self._is_tiny

    def _sort(self, by: int) -> Csr:
        return sort_by_row(self.endpoints(), by, self._num_dst if by else self._num_src)


def _sorted_forms(forms: dict[Hashable, Any], device: torch.device) -> dict[Hashable, Any]:
    """The `csr` of a graph and of each of its views, on `device`."""
    found: dict[Hashable, Any] = {}
    for name, form in [*forms.items()]:
        if name == "csr":
            found[name] = Csr(*(sent(ids, device) for ids in form))
        elif name in views.STEPS:
            found[name] = _sorted_forms(form, device)
    return found


torch.serialization.add_safe_globals([Graph])

from graphnn.graph import views  # noqa: E402  (they subclass Graph)
