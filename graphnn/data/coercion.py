"""Whatever users hold, as one graph with labelled nodes or as a set of labelled graphs."""

from collections.abc import Iterable
from os import PathLike
from typing import Any

import torch

from graphnn.data.extras import pyg_batch, ragged_fields
from graphnn.data.graph_data import GraphData
from graphnn.data.graph_set import GraphSet
from graphnn.data.questions import Questions
from graphnn.data.schema.split_columns import MASKS
from graphnn.data.task import Data
from graphnn.data.typed.typed_data import TypedData


def as_data(source: Any, level: str | None = None) -> Data:
    """`source` is our own data, a PyG `Data`, `HeteroData` or data set, or a list of graphs.

    Graphs with a label per node become one graph. `level` says so where there are no labels.
    """
    if isinstance(source, GraphSet | Questions):
        return source
    if _is_typed(source) and not hasattr(source, "to_data_list"):
        return TypedData.from_pyg(source)
    if hasattr(source, "row_times"):
        raise TypeError("a database needs something to predict; see its method task()")
    if hasattr(source, "to_data_list"):
        source = source.to_data_list()
    elif _is_graph(source):
        source = [source]
    elif isinstance(source, str | PathLike) or not (
        isinstance(source, Iterable) or hasattr(source, "__getitem__")
    ):
        raise TypeError(f"expected data from graphnn.data or PyG, not {type(source).__name__}")
    items = [*map(_as_graph_data, source)]
    if level == "graph" or (level is None and not _labels_nodes(items)):
        return GraphSet.from_graphs(items)
    return items[0] if len(items) == 1 else _joined(items)


def _is_typed(item: Any) -> bool:
    return hasattr(item, "metadata") and hasattr(item, "edge_types")


def _is_graph(item: Any) -> bool:
    if _is_typed(item):
        raise TypeError("typed graphs come one at a time; pass dataset[0], or use to_homogeneous()")
    return isinstance(item, GraphData) or hasattr(item, "is_node_attr")


def _as_graph_data(item: Any) -> GraphData:
    if not _is_graph(item):
        raise TypeError(f"expected a GraphData or a PyG Data, not {type(item).__name__}")
    return item if isinstance(item, GraphData) else GraphData.from_pyg(item)


def _labels_nodes(items: list[GraphData]) -> bool:
    return len(items) == 1 or (
        any(item.graph.num_dst > 1 for item in items)
        and all(getattr(item.y, "shape", ())[:1] == (item.graph.num_dst,) for item in items)
    )


def _joined(items: list[GraphData]) -> GraphData:
    packed = GraphSet.from_graphs(
        GraphData(i.graph, i.x, None, i.edge_weight, i.edge_attr) for i in items
    )
    per_node: dict[str, Any] = {}
    for name in ("y", *MASKS):
        parts = [getattr(item, name) for item in items]
        if all(part is not None for part in parts):
            per_node[name] = torch.cat(parts).cpu()
    if any(item.extras for item in items):
        graphs = [item.to_pyg() for item in items]
        per_node["extras"] = GraphData.from_pyg(pyg_batch(graphs, ragged_fields(graphs))).extras
    return GraphData(
        packed.graph,
        packed.x,
        edge_weight=packed.edge_weight,
        edge_attr=packed.edge_attr,
        **per_node,
    )
