"""The relations of edges, and reductions within each, as in a relational GCN."""

from typing import Any

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.graph.checks import as_count, as_ids, check_relations
from graphnn.graph.relations import pair_by_relation, relation_degree
from graphnn.ops.checks import check_rows
from graphnn.ops.routes.backend import use_kernels
from graphnn.runtime.memory import accumulator
from graphnn.runtime.modes import is_plain_eager, is_tracing
from graphnn.runtime.transfers import GPUS, require


def relations_of(graph: Graph, given: Tensor | None) -> Tensor:
    """The `given` relation of each edge, or else the graph's own."""
    if given is not None:
        check_rows(graph, given, "the list of relations (edge_type)", graph.num_edges, "edges")
        ids = as_ids(given, "relations")
        return ids if ids.dtype in (torch.int32, torch.int64) else ids.int()
    if (own := graph.relation_ids()) is None:
        raise ValueError(f"the edges of {graph} have no relations; see Graph(..., relations=)")
    return own


def checked_relations(relations: Tensor, count: int) -> Tensor:
    if not is_tracing():
        check_relations(torch.func.debug_unwrap(relations), count)
    return relations


def with_relations(graph: Graph, edge: Any, count: int, dtype: torch.dtype) -> Any:
    """The `edge` operand of a `Relational` message, with its relations found and checked."""
    given, *scale = edge if isinstance(edge, tuple) else (edge,)
    relations = relations_of(graph, given)
    if edge is None and (own := graph.own_weights(accumulator(dtype))) is not None:
        scale = [own]
    if not use_kernels(graph.device):  # the kernels check as they sort
        checked_relations(relations, count)
    return (relations, *scale) if scale else relations


def relation_means(graph: Graph, relations: Tensor, count: int, dtype: torch.dtype) -> Tensor:
    """[E]: the weights that average the edges of each relation at each target."""
    return relation_degree(graph, relations, count).to(accumulator(dtype)).reciprocal()


def by_relation(graph: Graph, relations: Tensor, count: int) -> tuple[Graph, Graph]:
    """The edges led to a node for each target and relation, and those nodes led to the targets."""
    if is_plain_eager() and not graph.is_traced():
        return pair_by_relation(graph, relations, count)[:2]
    sources, targets = graph.edge_index
    pairs, pair = (targets * count + checked_relations(relations, count)).unique(
        return_inverse=True
    )
    size = pairs.shape[0]
    onward = torch.stack([torch.arange(size, device=graph.device), pairs // count])
    return (
        Graph(torch.stack([sources, pair]), (graph.num_src, size)),
        Graph(onward, (size, graph.num_dst), relations=pairs % count),
    )


def from_matrix_rows(graph: Graph, ids: Tensor, relations: Tensor, count: int, size: int) -> Graph:
    """The edges, each led from row `relation * size + id of its source` of the stacked matrices."""
    require((ids >= 0) & (ids < size), f"ids must be from 0 to {size - 1}")
    require((relations >= 0) & (relations < count), f"relations must be from 0 to {count - 1}")
    sources, targets = graph.endpoints()
    rows, total = relations.long() * size + ids[sources], as_count(count * size, "matrix rows")
    if not (is_plain_eager() and graph.device.type in GPUS):
        return Graph(torch.stack([rows, targets]), (total, graph.num_dst))
    # A GPU raises those errors later, and no kernel may read out of bounds meanwhile.
    edges = torch.stack([rows.clamp(0, total - 1).int(), targets])
    return Graph.trusting(edges, total, graph.num_dst, True, False)
