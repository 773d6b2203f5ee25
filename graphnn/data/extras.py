"""The user's own fields of a graph, which belong to its nodes, its edges or the whole."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy
import torch
from torch import Tensor

from graphnn.graph import Graph


def edge_fields(extras: Mapping[str, Any], graph: Graph) -> list[str]:
    """Those with a row per edge. With as many nodes as edges, the name decides, as in PyG."""
    is_clear = graph.num_edges != graph.num_dst
    has_own_pairs = "edge_label_index" in extras
    return [
        name
        for name, values in extras.items()
        if _num_rows(name, values) == graph.num_edges
        and (is_clear or "edge" in name)
        and not (has_own_pairs and name.startswith("edge_label"))
    ]


def node_fields(extras: Mapping[str, Any], graph: Graph) -> list[str]:
    return [
        name
        for name, values in extras.items()
        if _num_rows(name, values) == graph.num_dst and "edge" not in name
    ]


def ragged_fields(graphs: Sequence[Any]) -> list[str]:
    """Those of these PyG graphs that cannot be joined into one tensor, and so stay lists."""

    def form(graph: Any, name: str) -> Any:
        if name not in graph:
            return "absent"
        values = graph[name]
        if isinstance(values, Mapping):
            return frozenset(values)
        if not isinstance(values, Tensor) or not values.dim() or values.layout != torch.strided:
            return None
        return values.movedim(graph.__cat_dim__(name, values) or 0, 0).shape[1:]

    names = {name for graph in graphs for name in graph.keys()} - {
        "x",
        "y",
        "edge_index",
        "num_nodes",
    }
    return sorted(name for name in names if len({form(graph, name) for graph in graphs}) > 1)


def pyg_batch(graphs: Sequence[Any], ragged: list[str]) -> Any:
    """These PyG graphs as one. Each of their `ragged` fields becomes a list."""
    from torch_geometric.data import Batch

    joined = Batch.from_data_list([*graphs], exclude_keys=ragged)
    for name in ragged:
        joined[name] = [getattr(graph, name, None) for graph in graphs]
    return joined


def rows_of(values: Any, rows: Tensor) -> Any:
    if isinstance(values, Tensor):
        return values[rows.to(values.device)]
    if isinstance(values, numpy.ndarray):
        return values[rows.cpu().numpy()]
    return [values[row] for row in rows.tolist()]


def _num_rows(name: str, values: Any) -> int | None:
    is_column = isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0
    lists_nodes = "index" in name or name in ("face", "ptr")
    return len(values) if is_column and not lists_nodes else None
