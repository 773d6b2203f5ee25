"""The PyG layers that ours run faster than the general way does.

Each class here is both layers. It takes the general way for the calls that ours would answer
differently or refuse.
"""

import inspect
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric import nn as pyg

from graphnn import nn
from graphnn.graph import Graph, as_graph
from graphnn.interop.faster_functions import with_faster_functions
from graphnn.interop.message_passing import with_lazy_edges
from graphnn.interop.subclassing import extend, extended
from graphnn.nn.graph.attention import AttentionLayer
from graphnn.nn.graph.projection import Projection
from graphnn.ops.nodes.sparse_features import sparse_if_constant
from graphnn.runtime.signatures import signature

_HOOKS = ("propagate", "message", "aggregate", "message_and_aggregate", "edge_update")


class Linear(Projection, pyg.Linear):
    reset_parameters = pyg.Linear.reset_parameters


class _Lifted:
    absent: tuple[str, ...] = ()
    """The optional parts that PyG leaves unset, where we expect None."""
    takes_sparse_features = False

    def __init_subclass__(cls: Any) -> None:
        cls.ours, cls.theirs = cls.__bases__[1:]
        shared = {*vars(pyg.MessagePassing)} & {*dir(cls.ours)} - {"__module__", "__doc__"}
        members = {name: inspect.getattr_static(cls.theirs, name) for name in shared}
        for name, member in (members | with_lazy_edges(cls.theirs)).items():
            setattr(cls, name, member)
        cls.general_forward = cls.forward

        # PyG's containers read the signature to see which edge data a layer takes.
        def forward(self: Any, x: Any, edge_index: Any, *args: Any, **kwargs: Any) -> Any:
            return self.run(x, edge_index, *args, **kwargs)

        forward.__signature__ = inspect.signature(cls.theirs.forward)  # type: ignore[attr-defined]
        cls.forward = forward

    def run(self: Any, x: Any, edges: Any, *args: Any, **kwargs: Any) -> Any:
        # In PyG, equal maxima share their gradient.
        is_listed = isinstance(edges, Tensor) and edges.layout == torch.strided
        is_listed = is_listed and self.aggr not in ("max", "min")
        is_ours = (is_listed or isinstance(edges, Graph)) and not self._is_watched()
        if not is_ours or self.differs(x, *args, **kwargs):
            return self.general_forward(x, edges, *args, **kwargs)
        if self.takes_sparse_features and isinstance(x, Tensor):
            x = sparse_if_constant(x)
        return self.ours.forward(self, x, edges, *args, **kwargs)

    def differs(self: Any, x: Any, *args: Any, **kwargs: Any) -> bool:
        return isinstance(x, tuple | list) and self.flow != "source_to_target"

    def _is_watched(self: Any) -> bool:
        """Whether an explainer or a hook expects to see PyG's messages."""
        hooks = (f"_{step}_forward{when}_hooks" for step in _HOOKS for when in ("", "_pre"))
        return bool(self._explain) or any(map(vars(self).get, hooks))


class GCNConv(_Lifted, nn.GCNConv, pyg.GCNConv):
    takes_sparse_features = True

    def differs(self, x: Any, edge_weight: Tensor | None = None) -> bool:  # type: ignore[override]
        return self.improved and edge_weight is None


class SAGEConv(_Lifted, nn.SAGEConv, pyg.SAGEConv):
    absent, takes_sparse_features = ("lin", "lin_r"), True


def _read_with_loops(self: Any, x: Any, edges: Any, size: Any = None) -> Any:
    """PyG gives source i and target i a self-loop even if they are in two node sets."""
    if isinstance(x, tuple | list) and isinstance(edges, Tensor):
        counts = size or (len(x[0]), len(x[0] if x[1] is None else x[1]))
        edges = as_graph(edges, tuple(counts), shared_ids=True)  # type: ignore[arg-type]
    return AttentionLayer.read(self, x, edges, size)


def _differs_with_edge_features(
    self: Any, x: Any, edge_attr: Any = None, *args: Any, **kwargs: Any
) -> bool:
    """Without `edge_dim`, PyG accepts edge features where we refuse them."""
    return _Lifted.differs(self, x) or (edge_attr is not None and self.edge_dim is None)


class GATConv(_Lifted, nn.GATConv, pyg.GATConv):
    takes_sparse_features, read = True, _read_with_loops
    differs = _differs_with_edge_features


class GATv2Conv(_Lifted, nn.GATv2Conv, pyg.GATv2Conv):
    takes_sparse_features, read = True, _read_with_loops


class TransformerConv(_Lifted, nn.TransformerConv, pyg.TransformerConv):
    differs = _differs_with_edge_features


class GINConv(_Lifted, nn.GINConv, pyg.GINConv):
    pass


class NNConv(_Lifted, nn.NNConv, pyg.NNConv):
    absent = ("lin",)


class RGCNConv(_Lifted, nn.RGCNConv, pyg.RGCNConv):
    pass


_LIFTED: dict[Any, Any] = {cls.theirs: cls for cls in _Lifted.__subclasses__()}  # type: ignore[attr-defined]


GINEConv = extended(pyg.GINEConv, (with_lazy_edges,))
"""The name by which the pickles of earlier releases know it."""


def convert(layer: Any) -> bool:
    """Change the layer's class if it is one of those above, with options that ours has."""
    if not _is_convertible(layer):
        return False
    layer.__class__ = _LIFTED[type(layer)]
    for name in layer.absent:
        if not hasattr(layer, name):
            setattr(layer, name, None)
    for part in _projections(layer):
        part.__class__ = Linear
    if isinstance(layer, AttentionLayer):
        layer.out_width = layer.out_channels * (layer.heads if layer.concat else 1)
    return True


class _WithFastDropout:
    """The `forward` that earlier releases put on a lifted model, and which their pickles name."""

    model: Module

    def __setstate__(self, state: dict[str, Module]) -> None:
        self.model = state["model"]
        extend(self.model, with_faster_functions)

    @property
    def __signature__(self) -> inspect.Signature:
        return signature(type(self.model).forward.__get__(self.model))

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return type(self.model).forward(self.model, *arguments, **options)


def _projections(layer: Module) -> list[Module]:
    return [part for name, part in layer.named_children() if name.startswith(("lin", "res"))]


def _is_convertible(layer: Any) -> bool:
    if type(layer) not in _LIFTED or "forward" in vars(layer):
        return False
    attends = issubclass(_LIFTED[type(layer)], AttentionLayer)
    reductions = ("sum", "add") if attends else ("sum", "add", "mean", "max", "min")
    parts = _projections(layer)
    return (
        layer.aggr in reductions
        and layer.node_dim == (0 if attends or type(layer) is pyg.RGCNConv else -2)
        and all(
            type(part) in (pyg.Linear, Linear) and "forward" not in vars(part) for part in parts
        )
    )
