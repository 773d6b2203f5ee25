"""A graph together with what is known about its nodes and edges."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any

import numpy
import torch
from torch import Tensor

from graphnn.data.directions import merged_both_ways
from graphnn.data.schema.column import columns_named
from graphnn.data.schema.description import EdgeSchema, Schema
from graphnn.data.schema.kinds import kind_of
from graphnn.data.schema.sheet import Sheet, array_labels, in_order_of
from graphnn.data.schema.source import Source
from graphnn.data.schema.split_columns import MASKS
from graphnn.data.schema.targets import Labels, have_repeats
from graphnn.graph import Graph, convert
from graphnn.ops.checks import check_rows

if TYPE_CHECKING:
    import networkx
    import scipy.sparse
    import torch_geometric.data

_NOT_IN_PYG = ("graph", "extras", "source")
_EDGE_FIELDS = ("edge_weight", "edge_attr")


@dataclass(eq=False, repr=False)
class GraphData:
    """A `Graph` with features, labels and splits, in the graph's node and edge order.

    `x` and `y` are tensors, or else arrays or DataFrames, whose columns are read as a file's are.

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
        source: what a reader keeps, so that a fitted model can read the data in its own way.
    """

    graph: Graph
    x: Tensor | None = None
    y: Tensor | None = None
    edge_weight: Tensor | None = None
    edge_attr: Tensor | None = None
    train_mask: Tensor | None = None
    val_mask: Tensor | None = None
    test_mask: Tensor | None = None
    node_ids: Sequence[Any] | None = None
    class_names: Sequence[str] | None = None
    extras: dict[str, Any] = field(default_factory=dict)
    feature_names: Sequence[str] | None = None
    target_names: Sequence[str] | None = None
    source: Source = field(default_factory=Source)

    def __post_init__(self) -> None:
        self._read_arrays()
        nodes = self.graph.num_dst
        for name, tensor in self._tensors(_EDGE_FIELDS).items():
            check_rows(self.graph, tensor, name, self.graph.num_edges, "edges")
        for name, rows in {**self._tensors(("x", *MASKS)), "node_ids": self.node_ids}.items():
            if rows is not None and len(rows) != nodes:
                raise ValueError(f"{name} has {len(rows)} rows, but the graph has {nodes} nodes")
        if self.node_ids is not None and len(set(self.node_ids)) != nodes:
            raise ValueError("node_ids holds the same id twice")

    @property
    def schema(self) -> Schema:
        """The description of the data, which printing it shows."""
        schema = replace(self.source.schema, edited=self.source.edited_in(self))
        schema = schema.fitted_to_labels(self.y, self.target_names, self.class_names)
        names = self._current_names()
        if schema.feature_names == names:
            return schema
        x = self.x.detach().to_dense().reshape(-1, len(names)) if names else torch.zeros(0, 0)  # type: ignore[union-attr]
        means = x.mean(0, dtype=torch.float32).nan_to_num().tolist()
        replaced = [] if names else schema.of_role("feature")
        schema = schema.with_role("replaced", [replace(c, role="replaced") for c in replaced])
        return schema.with_role("feature", columns_named(names, means))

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
        extras = {n: v.to(device) if isinstance(v, Tensor) else v for n, v in self.extras.items()}
        return replace(self, graph=self.graph.to(device), extras=extras, **moved)

    def to_undirected(self) -> "GraphData":
        """One edge each way between joined nodes, with the mean of their edges' data.

        Your own fields follow. Those that are not floats take the first edge's value, and edges of
        different `edge_type` or relation stay apart.
        """
        source = self.source
        edges = replace(source.schema.edges or self._edge_schema(), direction="undirected")
        return replace(merged_both_ways(self), source=source.described(edges=edges))

    @staticmethod
    def from_networkx(
        graph: "networkx.Graph", x: str = "x", y: str = "y", weight: str = "weight"
    ) -> "GraphData":
        """Reads the attributes with these names, and `edge_attr` and the masks under their own.

        Labels are read as a file's column is. An edge without a weight has the default, or else 1.
        """
        edges, edge_rows = convert.networkx_edges(graph)
        defaults = graph.graph.get("node_default", {})
        nodes = {node: defaults | row for node, row in graph.nodes(data=True)}
        for name, default in ((x, "x"), (y, "y")):
            if name != default and not any(name in row for row in nodes.values()):
                raise ValueError(f"no node has the attribute {name!r}")
        weight_name, weights = convert.networkx_weights(
            graph, edge_rows, None if weight == "weight" else weight
        )
        labels = _labels(_column(nodes, y, "node"), y, graph.graph)
        features, by_edge = (
            _tensor(_column(nodes, x, "node"), x, is_float=True),
            dict(enumerate(edge_rows)),
        )
        masks: dict[str, Any] = {m: _tensor(_column(nodes, m, "node"), m) for m in MASKS}
        return GraphData(
            Graph(edges, len(nodes)),
            features.unsqueeze(1) if features is not None and features.dim() == 1 else features,
            labels.y,
            _tensor(weights or None, weight, is_float=True),
            _tensor(_column(by_edge, "edge_attr", "edge"), "edge_attr"),
            node_ids=list(nodes),
            class_names=labels.class_names,
            source=Source(
                Schema(
                    edges=EdgeSchema(
                        "directed" if graph.is_directed() else "symmetric", weight=weight_name
                    )
                )
            ),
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
            if f.name in values and f.name not in _NOT_IN_PYG
        }
        return GraphData(graph, **known, extras=values)

    def to_networkx(self) -> "networkx.DiGraph":
        """A directed graph with the attributes that `from_networkx` reads."""
        node_ids = range(self.graph.num_nodes) if self.node_ids is None else self.node_ids
        nodes = {name: _rows(values) for name, values in self._tensors(("x", "y", *MASKS)).items()}
        edges = {
            name.replace("edge_weight", "weight"): _rows(values)
            for name, values in self._tensors(_EDGE_FIELDS).items()
        }
        whole = {}
        if self.y is not None and self.y.shape[:1] != (len(node_ids),):
            whole["y"] = nodes.pop("y")
        elif self.y is not None and self.class_names is not None:
            whole["class_names"] = list(self.class_names)
            nodes["y"] = [self.class_names[label] if label >= 0 else "" for label in nodes["y"]]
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

    def __repr__(self) -> str:
        present = {**self._present(), **self.extras}
        shapes = [f"{name}={[*v.shape]}" for name, v in present.items() if isinstance(v, Tensor)]
        summary = f"GraphData({', '.join([repr(self.graph), *shapes])})"
        return "\n".join([summary, *repr(self.schema).splitlines()])

    def _current_names(self) -> list[str]:
        """`feature_names`, unless `x` has been replaced by something that they do not fit."""
        names = [] if self.feature_names is None else [*map(str, self.feature_names)]
        return names if len(names) == self.num_features else []

    def _edge_schema(self) -> EdgeSchema:
        return EdgeSchema(weight=None if self.edge_weight is None else "edge_weight")

    def _read_arrays(self) -> None:
        if not (_is_array(self.x) or _is_array(self.y)):
            return
        source, labels = self.source, Labels([], None)
        self.y = in_order_of(self.x, self.y)
        if _is_array(self.y):
            labels = array_labels(self.y, self.target_names, self.class_names, None, of_nodes=True)
            self.y, self.class_names = labels.y, labels.class_names
            self.target_names = labels.target_names
        if _is_array(self.x):
            sheet = Sheet.of(
                self.x, "x", None if source.schema.feature_names else self.feature_names
            )
            sheet.compare_with(labels)
            is_table = any(isinstance(name, str) for name in getattr(self.x, "columns", ()))
            self.x = sheet.take_features(None, {}) if is_table else sheet.take_array()
            own = Source.of(sheet)
            source = replace(source, cells=own.cells, ids=None).described(
                columns=own.schema.columns
            )
            self.feature_names, source = source.schema.feature_names, source.witnessing(self)
        if labels.columns:
            source = replace(source, schema=source.schema.with_role("target", labels.columns))
        self.source = source

    def _present(self) -> dict[str, Any]:
        values = {f.name: getattr(self, f.name) for f in fields(self) if f.name not in _NOT_IN_PYG}
        return {name: value for name, value in values.items() if value is not None}

    def _tensors(self, names: Sequence[str]) -> dict[str, Tensor]:
        return {name: value for name in names if (value := getattr(self, name)) is not None}


def _labels(values: list[Any] | None, name: str, of_graph: Mapping[str, Any]) -> Labels:
    """From each node's value, or else from the whole graph's."""
    if not values:
        return Labels([], _tensor(of_graph.get(name), name))
    if any(isinstance(value, str) for value in values):
        class_names = of_graph.get("class_names")
        if class_names is None or not set(values) <= {"", *class_names}:
            class_names = None
        is_measured = kind_of(Sheet.of(values, name).cells[0]) == "number"
        return array_labels(
            values, [name], class_names, None if is_measured else True, of_nodes=True
        )
    y: Any = _tensor(values, name)
    are_ranks = (
        y.dim() == 1
        and not y.is_floating_point()
        and not have_repeats(*y.unique(return_counts=True))
    )
    return Labels([], y.to(torch.get_default_dtype()) if are_ranks else y)


def _is_array(values: Any) -> bool:
    return not isinstance(values, Tensor) and numpy.ndim(values) > 0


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
