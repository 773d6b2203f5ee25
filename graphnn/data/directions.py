"""Edges gain opposites, and whatever is known about each edge follows."""

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from graphnn.data.extras import edge_fields, node_fields, rows_of
from graphnn.graph import Graph
from graphnn.graph.pairing import both_ways, merging, undirected
from graphnn.ops import messages, propagate

if TYPE_CHECKING:
    from graphnn.data.graph_data import GraphData


def merged_both_ways(data: "GraphData") -> "GraphData":
    """One edge each way between joined nodes, for each relation that joins them."""
    graph, fields = data.graph, _edge_data(data)
    kinds = data.extras.get("edge_type") if graph.relations is None else graph.relations
    if not fields and kinds is None:
        return replace(data, graph=undirected(graph))
    into, firsts = merging(graph, kinds if isinstance(kinds, Tensor) and kinds.dim() == 1 else None)
    edges, origins = both_ways(graph).endpoints()[:, firsts], firsts % max(graph.num_edges, 1)

    def merged(name: str, values: Any) -> Any:
        if name in ("edge_weight", "edge_attr") and not values.is_floating_point():
            values = values.float()
        if isinstance(values, Tensor) and values.is_floating_point():
            return propagate(into, messages.copy, "mean", src=values)
        return rows_of(values, origins)  # ids, times and names have no mean

    return _with_edges(data, edges, origins, {n: merged(n, v) for n, v in fields.items()})


def with_opposites(data: "GraphData", is_chosen: Tensor) -> "GraphData":
    """The edges as they are, and then the chosen ones [E] again the other way, but for loops."""
    edges = data.graph.endpoints()
    chosen = (is_chosen & (edges[0] != edges[1])).nonzero().squeeze(1)
    origins = torch.cat([torch.arange(data.graph.num_edges, device=chosen.device), chosen])
    fields = {name: rows_of(values, origins) for name, values in _edge_data(data).items()}
    return _with_edges(data, torch.cat([edges, edges[:, chosen].flip(0)], dim=1), origins, fields)


def _edge_data(data: "GraphData") -> dict[str, Any]:
    if data.graph.num_edges == data.graph.num_dst:
        names = set(node_fields(data.extras, data.graph)) - {"pos", "batch", "z"}
        if unclear := sorted(name for name in names if "node" not in name):
            warnings.warn(
                f"with as many edges as nodes, {unclear} count as the nodes'; a field of the edges "
                "needs 'edge' in its name",
                stacklevel=4,
            )
    own = {"edge_weight": data.edge_weight, "edge_attr": data.edge_attr}
    fields = own | {name: data.extras[name] for name in edge_fields(data.extras, data.graph)}
    return {name: values for name, values in fields.items() if values is not None}


def _with_edges(
    data: "GraphData", edges: Tensor, origins: Tensor, fields: dict[str, Any]
) -> "GraphData":
    relations = None if data.graph.relations is None else data.graph.relations[origins]
    own = {name: fields.pop(name, None) for name in ("edge_weight", "edge_attr")}
    graph = Graph(edges, data.graph.num_nodes, relations=relations)
    return replace(data, graph=graph, extras=data.extras | fields, **own)
