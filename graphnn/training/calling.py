"""Calls any model on a graph, going by the names of its arguments."""

import inspect
from collections.abc import Iterable, Sequence
from copy import copy
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.functional import pad

from graphnn.data.task import Task
from graphnn.graph import Batch, Graph
from graphnn.graph.lookup import raw_edges
from graphnn.nn.graph.base import GraphLayer, dense
from graphnn.ops import readout
from graphnn.ops.nodes.sparse_features import Features, sent_features
from graphnn.runtime.signatures import signature
from graphnn.runtime.transfers import sent
from graphnn.training.placement import casting

_EDGE_DATA = ("edge_weight", "edge_attr")
_BY_PLACE = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class Inputs(NamedTuple):
    x: Features
    graph: Any
    """A `Graph`, or a block per layer."""
    edge_weight: Tensor | None = None
    edge_attr: Tensor | None = None
    fields: Any = None
    """The user's own, as a PyG `Data` or `Batch`, for a model that reads them."""


class Caller:
    """Gives `model` its inputs in its own types, and returns a row per node or per graph.

    Its `forward` may take `(x)`, `(data)` as in PyG, or `(x, graph)` followed by any of
    `edge_weight`, `edge_attr` and `batch`. `supports_edge_weight = False` declines the weights.
    It may also name fields of the user's own, such as `pos` or `edge_type`.
    """

    def __init__(self, model: Module, task: Task) -> None:
        self.model, self.task = model, task
        weight = next((p for p in model.parameters() if p.is_floating_point()), torch.empty(0))
        self.device, self.dtype = weight.device, weight.dtype
        inner: Any = getattr(model, "_orig_mod", model)  # inside torch.compile
        parameters = signature(inner.forward).parameters
        self._by_place = [name for name, p in parameters.items() if p.kind in _BY_PLACE]
        self._by_name = [
            name
            for name in (*_EDGE_DATA, "batch")
            if name in parameters and getattr(inner, f"supports_{name}", True)
        ]
        self.inner, self._parameters = inner, parameters
        self.takes_graph = len(self._by_place) > 1
        self.takes_data = self._by_place in (["data"], ["batch"])
        self.takes_sparse_features = getattr(inner, "takes_sparse_features", False)
        self._embeds = any(isinstance(part, torch.nn.Embedding) for part in inner.modules())
        self._is_ours = (type(inner).forward.__module__ or "").startswith("graphnn.")
        self._takes_raw_edges = not self._is_ours and (
            "edge_index" in parameters or any(map(is_pyg_layer, inner.modules()))
        )

    def __call__(self, inputs: Inputs, model: Module | None = None) -> Tensor:
        """`model` is a wrapper to call in place of the model."""
        inputs = self.moved(inputs)
        out = self._run(inputs, model)
        if self.task.pools:
            out = readout(inputs.graph, out, "mean")
        elif self.task.level == "graph":
            count = inputs.graph.num_graphs
            out = out.reshape(1, -1) if count == 1 else out  # the model may have squeezed it
            if out.shape[:1] != (count,):
                raise ValueError(f"the model gives shape {list(out.shape)} for {count} graphs")
        return self.task.checked(out)

    def raw(self, inputs: Inputs) -> Tensor:
        """The model's own output, whatever its shape."""
        return self._run(self.moved(inputs), None)

    def _run(self, inputs: Inputs, model: Module | None) -> Tensor:
        with casting(self.device):
            out = self._call(self.model if model is None else model, inputs)
        return out.to(torch.promote_types(out.dtype, self.dtype))

    def _call(self, model: Module, inputs: Inputs) -> Tensor:
        x, graph, *edge_data, fields = inputs
        if not (self.takes_graph or self.takes_data or fields is not None):
            return _first(model(x))
        others = {
            n: rows for n, rows in zip(_EDGE_DATA, edge_data, strict=True) if rows is not None
        }
        if self.takes("batch") and not self._is_ours:
            others["batch"] = graph.membership().edge_index[1]
        if self.takes_data:
            # Each call gets its own, because a forward may assign to `data.x`.
            data = _as_pyg(graph, x) if fields is None else copy(fields)
            return _first(model(data.update({k: v for k, v in others.items() if k not in data})))
        edges = raw_edges(graph) if self._takes_raw_edges else graph
        if fields is None:
            return _first(model(x, edges, **others))
        named = others | {name: fields[name] for name in self._parameters if name in fields}
        named.pop("edge_index", None)
        unnamed = [name for name in self._by_place if name not in named and self._is_needed(name)]
        # As in (x, graph), the features come first and the edges last.
        named |= dict(zip(unnamed[::-1], (edges, x), strict=False))
        return _first(model(**named))

    def reads(self, names: Iterable[str]) -> bool:
        """Whether the model takes any of these fields of the user's own."""
        own = set(names) - {*_EDGE_DATA, "x", "y", "edge_index", "num_nodes"}
        if self.takes_data:
            return bool(own)
        return not (self._is_ours or own.isdisjoint(self._parameters))

    def takes(self, name: str) -> bool:
        return self.takes_data or name in self._by_name

    def moved(self, inputs: Inputs) -> Inputs:
        """What the model takes of `inputs`, on its device and in its type."""
        x, graph, *edge_data, fields = inputs
        is_sampled = isinstance(graph, list)  # each block will fetch its own edges' data
        weight, attributes = (
            sent(self._cast(rows), rows.device if is_sampled else self.device)
            if rows is not None and self.takes(name)
            else None
            for name, rows in zip(_EDGE_DATA, edge_data, strict=True)
        )
        return Inputs(
            sent_features(self._cast(x if self.takes_sparse_features else dense(x)), self.device),
            [block.to(self.device) for block in graph] if is_sampled else graph.to(self.device),
            weight,
            attributes,
            None if fields is None else self._moved_fields(fields),
        )

    def _moved_fields(self, fields: Any) -> Any:
        def move(values: Tensor) -> Tensor:
            if not isinstance(values, Tensor):
                return values.to(self.device) if hasattr(values, "to") else values
            return sent(
                values.to(self.dtype) if values.is_floating_point() else values, self.device
            )

        moved = copy(fields).apply(move)
        if "x" in moved:
            moved.x = self._cast(moved.x)
        return moved

    def _is_needed(self, name: str) -> bool:
        return name == "edge_index" or self._parameters[name].default is inspect.Parameter.empty

    def _cast(self, features: Any) -> Any:
        are_ids = self._embeds and features.dtype in (torch.int64, torch.int32)
        return features if are_ids else features.to(self.dtype)


def _as_pyg(graph: Graph, x: Features) -> Any:
    data = graph.to_pyg().update({"x": x})
    if isinstance(graph, Batch):
        data.num_graphs = graph.num_graphs
        data.ptr = pad(graph.membership().in_degree().cumsum(0), (1, 0))
    return data


def _first(out: Tensor | Sequence[Tensor]) -> Tensor:
    return out if isinstance(out, Tensor) else out[0]


def is_graph_layer(module: Module) -> bool:
    return isinstance(module, GraphLayer) or is_pyg_layer(module)


def is_pyg_layer(module: Module) -> bool:
    return hasattr(module, "message_and_aggregate") and not isinstance(module, GraphLayer)
