"""A graph with several kinds of node, with what is known about them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy
import torch
from numpy import ndarray
from torch import Tensor

from graphnn.data.questions import Layout, Questions
from graphnn.data.schema.spelling import listed
from graphnn.data.schema.split_columns import MASKS
from graphnn.graph import TypedGraph

if TYPE_CHECKING:
    import pandas
    import torch_geometric.data


@dataclass(eq=False, repr=False)
class TypedData(Questions):
    """A `TypedGraph` with features, and with labels and masks for the nodes of one `kind`.

    Attributes:
        x: [nodes, F] for each kind that has features.
        y, train_mask, val_mask, test_mask, class_names: as in `GraphData`, and given by name.
        extras: other attributes of a PyG `HeteroData`, by kind of node or edge, for `to_pyg`.
    """

    level = "typed node"
    graph: TypedGraph
    x: Mapping[str, Tensor] = field(default_factory=dict)
    kind: str | None = None
    extras: dict[Any, dict[str, Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        counts = self.graph.num_nodes
        if self.kind is None and self.y is not None:
            raise ValueError(f"kind= must say whose labels these are, among {listed([*counts])}")
        for kind in (*self.x, *filter(None, [self.kind])):
            if kind not in counts:
                raise ValueError(f"the graph has no kind {kind!r}, only {listed([*counts])}")
        rows = [(kind, "x", x) for kind, x in self.x.items()]
        rows += [(self.kind or "", name, getattr(self, name)) for name in ("y", *MASKS)]
        for kind, name, values in rows:
            if values is not None and len(values) != counts.get(kind):
                raise ValueError(f"{name} has {len(values)} rows for {counts.get(kind)} {kind!r}")

    @staticmethod
    def from_pyg(data: "torch_geometric.data.HeteroData", kind: str | None = None) -> "TypedData":
        """Shares the tensors. `kind` is the one to predict, by default the one that has a `y`."""
        stores = {name: data[name].to_dict() for name in (*data.node_types, *data.edge_types)}
        edges = {name: stores[name].pop("edge_index", None) for name in data.edge_types}
        if lacking := [name for name, ids in edges.items() if ids is None]:
            raise ValueError(f"the edges {lacking[0]} have no edge_index")
        names = {*data.node_types, *(end for name in edges for end in name[::2])}
        in_order = [*data.node_types, *sorted(names - {*data.node_types})]
        counts = {name: _count(stores.setdefault(name, {}), name, edges) for name in in_order}
        kind = kind or _labelled_kind({name: stores[name] for name in counts})
        x = {name: stores[name].pop("x") for name in counts if "x" in stores[name]}
        own = {name: stores.get(kind, {}).pop(name, None) for name in ("y", *MASKS)}
        return TypedData(TypedGraph(edges, counts), x, kind, stores, **own)

    def to_pyg(self) -> "torch_geometric.data.HeteroData":
        """A PyG `HeteroData` that shares the features and labels."""
        from torch_geometric.data import HeteroData

        data = HeteroData()
        for kind, count in self.graph.num_nodes.items():
            data[kind].update({"x": self.x[kind]} if kind in self.x else {"num_nodes": count})
        for name in ("y", *MASKS):
            if (values := getattr(self, name)) is not None:
                data[self.kind][name] = values
        for edge_kind, edges in self.graph.edge_index_dict.items():
            data[edge_kind].edge_index = edges
        for key, values in self.extras.items():
            data[key].update(values)
        return data

    def __len__(self) -> int:
        return self.graph.num_nodes.get(self.kind or "", 0)

    def __repr__(self) -> str:
        shapes = [f"x[{kind!r}]={[*x.shape]}" for kind, x in self.x.items()]
        shapes += [] if self.y is None else [f"y={[*self.y.shape]} for {self.kind!r}"]
        return f"TypedData({', '.join([repr(self.graph), *shapes])})"

    # What follows is for `fit`.

    def keys(self) -> ndarray:
        return numpy.arange(1, len(self) + 1, dtype=numpy.uint64)

    def identities(self) -> "pandas.DataFrame":
        import pandas

        return pandas.DataFrame({"id": range(len(self))})

    def measurements(self) -> dict[str, Tensor]:
        return {f"x[{kind!r}]": x for kind, x in self.x.items()}

    def contents(self) -> dict[str, Tensor]:
        return {"edges": self.graph.joined.endpoints()}

    @property
    def widths(self) -> dict[str, int]:
        """Of each kind's features, or 0."""
        own = {kind: x.shape[1:].numel() for kind, x in self.x.items()}
        return {kind: own.get(kind, 0) for kind in self.graph.num_nodes}

    def layout(self, train: Tensor) -> Layout:
        return {
            "kind": self.kind,
            "widths": self.widths,
            "edge_kinds": [*map(list, self.graph.edge_kinds)],
        }

    def read_as(self, layout: Layout) -> "TypedData":
        for kind, width in layout["widths"].items():
            if self.widths.get(kind) != width:
                found = self.widths.get(kind, "no such kind")
                raise ValueError(
                    f"the model was fitted to {width} features of {kind!r}, not {found}"
                )
        for kind in layout["edge_kinds"]:
            if tuple(kind) not in self.graph.edge_kinds:
                raise ValueError(
                    f"the model was fitted with edges {tuple(kind)}, which are not here"
                )
        if self.kind == layout["kind"]:
            return self
        if self.y is not None:
            raise ValueError(f"the model predicts {layout['kind']!r}, and not {self.kind!r}")
        return replace(self, kind=layout["kind"], train_mask=None, val_mask=None, test_mask=None)

    @cached_property
    def seeds(self) -> Tensor:
        """The node that each row asks about."""
        return torch.arange(len(self), device="cpu")


def _count(store: dict[str, Any], kind: str, edges: dict[Any, Tensor]) -> int:
    """PyG would guess it from the first edges that it finds, with a warning."""
    if "num_nodes" in store:
        return store.pop("num_nodes")
    if sized := [store[name] for name in ("x", "y", "node_id", "train_mask") if name in store]:
        return len(sized[0])
    ends = (ids[at] for name, ids in edges.items() for at in (0, 1) if name[2 * at] == kind)
    return max((int(ids.max()) + 1 for ids in ends if ids.numel()), default=0)


def _labelled_kind(stores: dict[str, dict[str, Any]]) -> str | None:
    labelled = [kind for kind, store in stores.items() if "y" in store]
    found = [kind for kind in labelled if "train_mask" in stores[kind]] or labelled
    if len(found) > 1:
        raise ValueError(
            f"{listed(found)} all have labels; choose one with TypedData.from_pyg(data, kind=...)"
        )
    return found[0] if found else None
