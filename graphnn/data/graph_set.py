"""Many small graphs, packed into a few tensors."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from typing import Any, NamedTuple, Self

import numpy
import torch
from torch import Tensor

from graphnn.data.graph_data import GraphData
from graphnn.data.schema.description import Schema
from graphnn.data.schema.source import Source
from graphnn.data.schema.split_columns import MASKS
from graphnn.graph import Batch, batch
from graphnn.graph.batching.members import Members, Ranges
from graphnn.runtime.transfers import sent

_FEATURES = ("x", "edge_attr", "edge_weight")


class GraphBatch(NamedTuple):
    """Some graphs of a `GraphSet` as one. `rows` [num_graphs] says which they are."""

    graph: Batch
    x: Tensor | None
    y: Tensor | None
    edge_attr: Tensor | None
    edge_weight: Tensor | None
    rows: Tensor

    def to(self, device: torch.device | str) -> "GraphBatch":
        """No GPU is waited for."""
        rows: list[Any] = [part if part is None else sent(part, device) for part in self[1:]]
        return GraphBatch(self.graph.to(device), *rows)  # type: ignore[arg-type]


class GraphSet:
    """Graphs with a label each. It is on the CPU; its batches move to other devices.

    `graphs[i]` is a `GraphData`. A slice, a mask or a list of indices gives a `GraphSet`.

    Args:
        graph: all the graphs as one batch.
        x, edge_attr, edge_weight: a row for each node or edge of `graph`. Bool features are
            stored as they are, and come out as floats.
        y: class numbers [num_graphs], or floats [num_graphs, T] with NaN for a missing label.
    """

    def __init__(
        self, graph: Batch, x: Tensor | None = None, y: Tensor | None = None,
        edge_attr: Tensor | None = None, edge_weight: Tensor | None = None,
        *, target_names: Sequence[str] | None = None, class_names: Sequence[str] | None = None,
    ) -> None:  # fmt: skip
        self._members, self.stored = Members(graph), {}
        for name, rows in zip(_FEATURES, (x, edge_attr, edge_weight), strict=True):
            if rows is not None:
                _check_rows(rows, name, graph.num_nodes if name == "x" else graph.num_edges)
                self.stored[name] = rows.detach().cpu().to_dense().contiguous()
        if y is not None:
            _check_rows(y, "y", graph.num_graphs)
        self.y, self.target_names, self.class_names = y, target_names, class_names
        self.source = Source()
        self.train_mask = self.val_mask = self.test_mask = None
        self.originals: list[Any] = []
        """A PyG `Data` for each graph, where they have fields of the user's own."""

    @staticmethod
    def from_graphs(graphs: Iterable[Any]) -> "GraphSet":
        """Packs `GraphData` or PyG `Data` objects, such as those of any PyG data set."""
        graphs = [*graphs]
        items = [g if isinstance(g, GraphData) else GraphData.from_pyg(g) for g in graphs]
        joined: dict[str, Any] = {}
        for name in (*_FEATURES, "y"):
            parts = [getattr(item, name) for item in items]
            absent = [at for at, part in enumerate(parts) if part is None]
            if absent and len(absent) < len(items):
                raise ValueError(f"graph {absent[0]} has no {name}, but other graphs do")
            if items and not absent:
                if name == "y":
                    parts = [torch.as_tensor(part).reshape(1, -1) for part in parts]
                if len(shapes := {part.shape[1:] for part in parts}) > 1:
                    raise ValueError(f"the graphs' {name} differ in width: {sorted(shapes)[:2]}")
                joined[name] = torch.cat(parts)
        if "y" in joined and not joined["y"].is_floating_point():
            joined["y"] = joined["y"].squeeze(1)
        packed = GraphSet(batch(item.graph for item in items).to("cpu"), **joined)  # type: ignore[arg-type]
        if any(item.extras for item in items):
            packed.originals = [g.to_pyg() if isinstance(g, GraphData) else g for g in graphs]
        return packed

    def to_pyg(self) -> list[Any]:
        """A PyG `Data` for each graph."""
        return [item.to_pyg() for item in self]

    @property
    def schema(self) -> Schema:
        """The description of the data, which printing it shows."""
        return self.source.schema.fitted_to_labels(self.y, self.target_names, self.class_names)

    @property
    def graph(self) -> Batch:
        return self._members.batch

    @property
    def x(self) -> Tensor | None:
        return self._whole("x")

    @property
    def edge_attr(self) -> Tensor | None:
        return self._whole("edge_attr")

    @property
    def edge_weight(self) -> Tensor | None:
        return self._whole("edge_weight")

    @property
    def num_features(self) -> int:
        return self._width("x")

    @property
    def num_edge_features(self) -> int:
        return self._width("edge_attr")

    def batch(self, rows: Any) -> GraphBatch:
        """The graphs with these row numbers, joined."""
        is_plain = isinstance(rows, numpy.ndarray) and rows.ndim == 1 and rows.dtype.kind == "i"
        graph, nodes, edges = self._members.take(rows if is_plain else self._rows(rows).reshape(-1))
        y = None if self.y is None else self.y.index_select(0, nodes.ids)
        edge_attr, edge_weight = self._copy("edge_attr", edges), self._copy("edge_weight", edges)
        return GraphBatch(graph, self._copy("x", nodes), y, edge_attr, edge_weight, nodes.ids)

    def __len__(self) -> int:
        return self.graph.num_graphs

    def __iter__(self) -> Iterator[GraphData]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        rows = self._rows(index)
        if rows.ndim:
            return self._subset(rows)
        one = self.batch(rows)
        extras = GraphData.from_pyg(self.originals[rows]).extras if self.originals else {}
        return GraphData(one.graph, one.x, one.y, one.edge_weight, one.edge_attr, extras=extras)

    def __repr__(self) -> str:
        summary = f"{type(self).__name__}({len(self)}, num_features={self.num_features})"
        return "\n".join([summary, *repr(self.schema).splitlines()])

    def _rows(self, index: Any) -> numpy.ndarray:
        if isinstance(index, slice):
            return numpy.arange(*index.indices(len(self)))
        rows = index.numpy(force=True) if isinstance(index, Tensor) else numpy.asarray(index)
        if rows.dtype == bool and rows.shape == (len(self),):
            rows = rows.nonzero()[0]
        if rows.ndim > 1 or (rows.size and rows.dtype.kind not in "iu"):
            raise IndexError(f"choose graphs by number, slice, list or a mask of {len(self)}")
        return rows.astype(numpy.int64) + len(self) * (rows < 0)

    def _subset(self, rows: numpy.ndarray) -> Self:
        graph, nodes, edges = self._members.take(rows)
        part = copy(self)
        part._members, part.y = Members(graph), None if self.y is None else self.y[nodes.ids]
        part.stored = {
            name: (nodes if name == "x" else edges).copy(values, values.dtype)
            for name, values in self.stored.items()
        }
        for name in MASKS:
            mask = getattr(self, name)
            setattr(part, name, None if mask is None else mask[nodes.ids])
        part.originals = self.originals and [self.originals[row] for row in rows]
        return part

    def _copy(self, name: str, ranges: Ranges) -> Tensor | None:
        values = self.stored.get(name)
        return None if values is None else ranges.copy(values, _shown_as(values))

    def _whole(self, name: str) -> Tensor | None:
        values = self.stored.get(name)
        return None if values is None else values.detach().to(_shown_as(values))

    def _width(self, name: str) -> int:
        return self.stored[name].shape[1:].numel() if name in self.stored else 0


def _shown_as(values: Tensor) -> torch.dtype:
    if values.dtype != torch.bool:
        return values.dtype
    return torch.float64 if torch.get_default_dtype() == torch.float64 else torch.float32


def _check_rows(values: Tensor, name: str, count: int) -> None:
    if values.shape[:1] != (count,):
        raise ValueError(f"{name} has shape {list(values.shape)}, but needs {count} rows")
