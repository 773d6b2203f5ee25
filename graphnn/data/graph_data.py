"""A graph together with what is known about its nodes and edges."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any

import numpy
import torch
from torch import Tensor

from graphnn.graph import Graph, convert
from graphnn.graph.pairing import merging, undirected
from graphnn.ops import messages, propagate
from graphnn.ops.checks import check_rows

if TYPE_CHECKING:
    import networkx
    import scipy.sparse
    import torch_geometric.data

_MASKS = ("train_mask", "val_mask", "test_mask")
_EDGE_FIELDS = ("edge_weight", "edge_attr")


@dataclass(eq=False)
class GraphData:
    """A `Graph` with features, labels and splits, in the graph's node and edge order.

    Attributes:
        x: node features [N, F].
        y: a label per node, or the labels of the whole graph.
        edge_weight: [E].
        edge_attr: [E, D].
        train_mask, val_mask, test_mask: bool [N].
        node_ids: each node's name in the source, where it had one.
        class_names: the name of each class, where labels were text.
        extras: other attributes of a PyG `Data`, kept for `to_pyg`.
        feature_names, target_names: the names of the columns of `x` and of `y`.
    """

    graph: Graph
    x: Tensor | None = None
    y: Tensor | None = None
    edge_weight: Tensor | None = None
    edge_attr: Tensor | None = None
    train_mask: Tensor | None = None
    val_mask: Tensor | None = None
    test_mask: Tensor | None = None
    node_ids: Sequence[Any] | None = field(default=None, repr=False)
    class_names: Sequence[str] | None = None
    extras: dict[str, Any] = field(default_factory=dict, repr=False)
    feature_names: Sequence[str] | None = field(default=None, repr=False)
    target_names: Sequence[str] | None = None

    def __post_init__(self) -> None:
        nodes = self.graph.num_dst
        for name, tensor in self._tensors(_EDGE_FIELDS).items():
            check_rows(self.graph, tensor, name, self.graph.num_edges, "edges")
        for name, rows in {**self._tensors(("x", *_MASKS)), "node_ids": self.node_ids}.items():
            if rows is not None and len(rows) != nodes:
                raise ValueError(f"{name} has {len(rows)} rows, but the graph has {nodes} nodes")
        if self.node_ids is not None and len(set(self.node_ids)) != nodes:
            raise ValueError("node_ids holds the same id twice")

    @property
    def num_features(self) -> int:
        return 0 if self.x is None else self.x.shape[1:].numel()

    @property
    def num_classes(self) -> int:
        if self.class_names is not None:
            return len(self.class_names)
        if self.y is None or self.y.is_floating_point():
            raise ValueError("this data has no class labels")
        return int(self.y.max()) + 1

    def to(self, device: torch.device | str) -> "GraphData":
        """A copy on `device`."""
        moved: dict[str, Any] = {
            name: value.to(device)
            for name, value in self._present().items()
            if isinstance(value, Tensor)
        }
        return replace(self, graph=self.graph.to(device), **moved)

    def to_undirected(self) -> "GraphData":
        """One edge each way between joined nodes, with the mean of their edges' data."""
        graph, edge_data = undirected(self.graph), self._tensors(_EDGE_FIELDS)
        merged: Any = merging(self.graph) if edge_data else None
        means: dict[str, Any] = {
            name: propagate(
                merged,
                messages.copy,
                "mean",
                src=values if values.is_floating_point() else values.float(),
            )
            for name, values in edge_data.items()
        }
        return replace(self, graph=graph, **means)

    @staticmethod
    def from_networkx(
        graph: "networkx.Graph", x: str = "x", y: str = "y", weight: str = "weight"
    ) -> "GraphData":
        """Reads the attributes with these names, and `edge_attr` and the masks under their own.

        Text labels become class numbers. As in networkx, an edge without a weight has weight 1.
        """
        edges, edge_rows = convert.networkx_edges(graph)
        nodes = dict(graph.nodes(data=True))
        for name, default in ((x, "x"), (y, "y")):
            if name != default and not any(name in row for row in nodes.values()):
                raise ValueError(f"no node has the attribute {name!r}")
        if any(weight in row for row in edge_rows):
            edge_rows = [{weight: 1.0, **row} for row in edge_rows]
        elif weight != "weight":
            raise ValueError(f"no edge has the attribute {weight!r}")
        labels, class_names = _column(nodes, y, "node"), None
        if labels and all(isinstance(label, str) for label in labels):
            class_names = list(graph.graph.get("class_names", ()))
            if not set(labels) <= set(class_names):
                class_names = sorted(set(labels))
            numbers = {name: number for number, name in enumerate(class_names)}
            labels = [numbers[label] for label in labels]
        features, by_edge = (
            _tensor(_column(nodes, x, "node"), x, is_float=True),
            dict(enumerate(edge_rows)),
        )
        masks: dict[str, Any] = {m: _tensor(_column(nodes, m, "node"), m) for m in _MASKS}
        return GraphData(
            Graph(edges, len(nodes)),
            features.unsqueeze(1) if features is not None and features.dim() == 1 else features,
            _tensor(labels if labels is not None else graph.graph.get(y), y),
            _tensor(_column(by_edge, weight, "edge"), weight, is_float=True),
            _tensor(_column(by_edge, "edge_attr", "edge"), "edge_attr"),
            node_ids=list(nodes),
            class_names=class_names,
            **masks,
        )

    @staticmethod
    def from_scipy(matrix: Any, **others: Any) -> "GraphData":
        """A non-zero `matrix[i, j]` weights an edge from `i` to `j`; `others` are fields."""
        edges, weights, num_nodes = convert.scipy_edges(matrix)
        weights = weights if weights.is_floating_point() else weights.to(torch.get_default_dtype())
        return GraphData(Graph(edges, num_nodes), edge_weight=weights, **others)

    @staticmethod
    def from_pyg(data: "torch_geometric.data.Data") -> "GraphData":
        """Shares the tensors of a PyG `Data` or `Batch`."""
        graph, values = Graph.from_pyg(data), data.to_dict()
        for name in ("edge_index", "num_nodes"):
            values.pop(name, None)
        known = {
            f.name: values.pop(f.name)
            for f in fields(GraphData)
            if f.name in values and f.name != "graph"
        }
        return GraphData(graph, **known, extras=values)

    def to_networkx(self) -> "networkx.DiGraph":
        """A directed graph with the attributes that `from_networkx` reads."""
        node_ids = range(self.graph.num_nodes) if self.node_ids is None else self.node_ids
        nodes = {name: _rows(values) for name, values in self._tensors(("x", "y", *_MASKS)).items()}
        edges = {
            name.replace("edge_weight", "weight"): _rows(values)
            for name, values in self._tensors(_EDGE_FIELDS).items()
        }
        whole = {}
        if self.y is not None and self.y.shape[:1] != (len(node_ids),):
            whole["y"] = nodes.pop("y")
        elif self.y is not None and self.class_names is not None:
            whole["class_names"] = list(self.class_names)
            nodes["y"] = [self.class_names[label] for label in nodes["y"]]
        graph = convert.to_networkx(self.graph.edge_index, node_ids, nodes, edges)
        graph.graph.update(whole)
        return graph

    def to_scipy(self) -> "scipy.sparse.coo_array":
        """The weighted adjacency matrix, with sources as rows."""
        return convert.to_scipy(
            self.graph.edge_index, self.edge_weight, (self.graph.num_src, self.graph.num_dst)
        )

    def to_pyg(self) -> "torch_geometric.data.Data":
        """A PyG `Data` that shares these tensors."""
        return self.graph.to_pyg().update({**self.extras, **self._present()})

    def _present(self) -> dict[str, Any]:
        values = {
            f.name: getattr(self, f.name) for f in fields(self) if f.name not in ("graph", "extras")
        }
        return {name: value for name, value in values.items() if value is not None}

    def _tensors(self, names: Sequence[str]) -> dict[str, Tensor]:
        return {name: value for name in names if (value := getattr(self, name)) is not None}


def _column(rows: Mapping[Any, Mapping[str, Any]], name: str, kind: str) -> list[Any] | None:
    """Every row's `name`, or None if no row has one."""
    missing = [key for key, row in rows.items() if name not in row]
    if len(missing) == len(rows):
        return None
    if missing:
        raise ValueError(f"{kind} {missing[0]!r} has no {name!r}, but other {kind}s do")
    return [row[name] for row in rows.values()]


def _tensor(values: Any, name: str, is_float: bool = False) -> Tensor | None:
    """NumPy and torch values keep their type; Python floats get torch's default."""
    if values is None:
        return None
    try:
        tensor = torch.from_numpy(numpy.array(values))
    except (TypeError, ValueError) as error:
        raise ValueError(f"the attribute {name!r} must hold numbers of one shape") from error
    first = values[0] if isinstance(values, list) else values
    if tensor.is_floating_point():
        return tensor if hasattr(first, "dtype") else tensor.to(torch.get_default_dtype())
    return tensor.to(torch.get_default_dtype()) if is_float else tensor


def _rows(values: Tensor) -> Any:
    """Python numbers where that loses nothing, since file writers need them; else NumPy's."""
    values = values.detach().to_dense()
    if values.dim() <= 1 and values.dtype != torch.float64:
        return values.tolist()
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True).copy()
