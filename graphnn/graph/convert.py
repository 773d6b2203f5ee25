"""Edge lists to and from networkx, scipy and PyG."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy
import torch
from torch import Tensor

if TYPE_CHECKING:
    import networkx
    import scipy.sparse


def networkx_edges(graph: "networkx.Graph") -> tuple[Tensor, list[dict[str, Any]]]:
    """The [2, E] ids of the directed edges, and each edge's attributes."""
    position = {node: number for number, node in enumerate(graph)}
    directed = graph if graph.is_directed() else graph.to_directed(as_view=True)
    edges = list(directed.edges(data=True))
    ids = [[position[edge[end]] for edge in edges] for end in (0, 1)]
    return torch.tensor(ids, dtype=torch.int64), [edge[2] for edge in edges]


def networkx_weights(
    graph: "networkx.Graph", edge_rows: list[dict[str, Any]], name: str | None
) -> tuple[str | None, list[Any]]:
    """The attribute that holds the weights, if any does, and each edge's.

    By default that is "weight" in any letter case, or else the numbers that GML calls "value".
    An edge without one has the file's default, or else 1.
    """
    defaults = graph.graph.get("edge_default", {})
    found = {key: value for row in (*edge_rows, defaults) for key, value in row.items()}
    names = {str(key).casefold(): key for key in found}
    if isinstance(found.get(names.get("value")), str):  # type: ignore[arg-type]
        del names["value"]
    if name is None:
        name = "weight" if "weight" in found else names.get("weight", names.get("value"))
    elif name not in found:
        raise ValueError(f"no edge has the attribute {name!r}")
    if name is None:
        return None, []
    return name, [row.get(name, defaults.get(name, 1)) for row in edge_rows]


def to_networkx(
    edge_index: Tensor,
    node_ids: Sequence[Any],
    node_columns: Mapping[str, Iterable[Any]],
    edge_columns: Mapping[str, Iterable[Any]],
) -> "networkx.DiGraph":
    """A directed networkx graph with one attribute per column."""
    import networkx

    ids = edge_index.numpy(force=True)
    is_simple = numpy.diff(numpy.sort(ids[0] << 32 | ids[1])).all()
    graph = networkx.DiGraph() if is_simple else networkx.MultiDiGraph()
    ends = [map(node_ids.__getitem__, row) for row in ids.tolist()]
    graph.add_nodes_from(
        (node, dict(zip(node_columns, values, strict=True)))
        for node, *values in zip(node_ids, *node_columns.values(), strict=True)
    )
    rows = (
        dict(zip(edge_columns, row, strict=True))
        for row in zip(*edge_columns.values(), strict=True)
    )
    graph.add_edges_from(zip(*ends, *[rows] * bool(edge_columns), strict=True))
    return graph


def scipy_edges(matrix: Any) -> tuple[Tensor, Tensor, int | tuple[int, int]]:
    """The [2, E] ids and [E] values of the non-zero entries, and the number of nodes."""
    import scipy.sparse

    entries = scipy.sparse.coo_array(matrix)
    if entries.ndim != 2:
        raise ValueError(f"an adjacency matrix has two dimensions, not shape {entries.shape}")
    edges, values = numpy.stack(entries.coords), entries.data.copy()
    if not values.all():
        edges, values = edges[:, values != 0], values[values != 0]
    rows, columns = entries.shape
    return (
        torch.from_numpy(edges),
        torch.from_numpy(values),
        rows if rows == columns else (rows, columns),
    )


def to_scipy(
    edge_index: Tensor, values: Tensor | None, shape: tuple[int, int]
) -> "scipy.sparse.coo_array":
    """A matrix with `values`, or ones, at `[source, target]`."""
    import scipy.sparse

    values = torch.ones(edge_index.shape[1]) if values is None else values
    if values.dtype in (torch.float16, torch.bfloat16):  # scipy has neither
        values = values.float()
    ids = tuple(edge_index.numpy(force=True))
    return scipy.sparse.coo_array((values.numpy(force=True), ids), shape=shape, copy=True)


def pyg_edges(data: Any) -> tuple[Any, int]:
    """The `edge_index` and number of nodes of a PyG `Data`."""
    from torch_geometric.data import Data

    if not isinstance(data, Data):
        raise TypeError(f"expected a PyG Data or Batch, not {type(data).__name__}")
    if data.edge_index is not None:
        return data.edge_index, data.num_nodes
    if "adj_t" in data or "adj" in data:
        raise ValueError("this Data holds a sparse adjacency matrix; give it an edge_index")
    return [], data.num_nodes or 0
