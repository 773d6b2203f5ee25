"""The PyG layers that ours run faster than the general way does.

Each class here is both layers. It takes the general way for the calls that ours would answer
differently or refuse.
"""

import inspect
from functools import reduce
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import Module, Sequential
from torch_geometric import nn as pyg

from graphnn import nn
from graphnn.graph import Graph, as_graph
from graphnn.interop.aggregations import reduction_of
from graphnn.interop.faster_functions import with_faster_functions
from graphnn.interop.message_passing import with_lazy_edges
from graphnn.interop.stock import has_named_aggregation, is_changed, is_stock, linear_parts
from graphnn.interop.subclassing import extend, extended, original_class
from graphnn.kernels.devices import FLOATS
from graphnn.nn.graph.attention import AttentionLayer
from graphnn.nn.graph.pna import SCALERS
from graphnn.nn.graph.projection import Projection
from graphnn.ops.nodes.sparse_features import sparse_if_constant
from graphnn.runtime.modes import setting
from graphnn.runtime.signatures import signature

_LIFTED: dict[type, Any] = {}


class Linear(Projection, pyg.Linear):
    reset_parameters = pyg.Linear.reset_parameters


class _Lifted:
    optional_parts: ClassVar[dict[str, str]] = {}
    """By the flag that PyG goes by. We go by whether the part is None."""
    takes_sparse_features = False

    def __init_subclass__(cls: Any) -> None:
        if len(cls.__bases__) == 1:
            return
        cls.ours, cls.theirs = cls.__bases__[1:]
        _LIFTED[cls.theirs] = cls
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
        if isinstance(edges, Tensor):  # in PyG, equal maxima share their gradient
            is_ours = edges.layout == torch.strided and self.aggr not in ("max", "min")
        else:
            is_ours = isinstance(edges, Graph)
        if not (is_ours and self.has_our_form()) or self.differs(x, edges, *args, **kwargs):
            return self.general_forward(x, edges, *args, **kwargs)
        features = (
            sparse_if_constant(x) if self.takes_sparse_features and isinstance(x, Tensor) else x
        )
        out = self.ours.forward(self, features, edges, *args, **kwargs)
        if isinstance(out, Tensor) and setting(out.device)[1] is not None:
            return out.to(self.type_under_autocast(out, x, *args, **kwargs))
        return out

    def has_our_form(self: Any) -> bool:
        """It is asked at every call, since a layer may be edited at any time."""
        are_flags_true = all(
            bool(getattr(self, flag)) == (getattr(self, part) is not None)
            for flag, part in self.optional_parts.items()
        )
        is_as_built = is_stock(self, Linear) and self.has_our_aggregation()
        return are_flags_true and is_as_built and self.has_our_options()

    has_our_aggregation = has_named_aggregation

    def has_our_options(self: Any) -> bool:
        return self.node_dim == -2

    def differs(self: Any, x: Any, *args: Any, **kwargs: Any) -> bool:
        """Whether our layer would answer this call otherwise, or refuse it."""
        return isinstance(x, tuple | list) and self.flow != "source_to_target"

    def type_under_autocast(self: Any, out: Tensor, *args: Any, **kwargs: Any) -> torch.dtype:
        """PyG's, where a float32 operand that autocast does not cast may widen the result."""
        bias = getattr(self, "bias", None)
        return out.dtype if bias is None else torch.promote_types(out.dtype, bias.dtype)


class _Attending(_Lifted):
    optional_parts: ClassVar[dict[str, str]] = {"edge_dim": "lin_edge"}

    out_width: Any = property(lambda self: self.out_channels * (self.heads if self.concat else 1))

    def has_our_options(self: Any) -> bool:
        return self.node_dim == 0 and self.aggr in ("sum", "add")

    def differs(
        self: Any, x: Any, edges: Any, edge_attr: Any = None, *args: Any, **kwargs: Any
    ) -> bool:
        """PyG takes edge features without `edge_dim`, and has its own rules for the weights."""
        last = args[-1] if args and isinstance(args[-1], bool) else None
        wants_weights = kwargs.get("return_attention_weights", last) is not None
        is_unknown = edge_attr is not None and self.edge_dim is None
        return super().differs(x) or is_unknown or (wants_weights and isinstance(edges, Tensor))

    def type_under_autocast(self: Any, out: Tensor, *args: Any, **kwargs: Any) -> torch.dtype:
        vectors = [vector.dtype for vector in self.parameters(recurse=False)]
        if out.is_cuda:  # where autocast takes a softmax's steps in float32
            vectors.append(torch.float32)
        return reduce(torch.promote_types, vectors, out.dtype)


class GCNConv(_Lifted, nn.GCNConv, pyg.GCNConv):
    takes_sparse_features = True

    def differs(self, x: Any, edges: Any, edge_weight: Tensor | None = None) -> bool:  # type: ignore[override]
        return self.improved and edge_weight is None

    def type_under_autocast(self, out: Tensor, x: Any, edge_weight: Any = None) -> torch.dtype:  # type: ignore[override]
        weights = x if edge_weight is None and self.normalize else edge_weight
        biased = super().type_under_autocast(out)
        return biased if weights is None else torch.promote_types(biased, weights.dtype)


class SAGEConv(_Lifted, nn.SAGEConv, pyg.SAGEConv):
    optional_parts: ClassVar[dict[str, str]] = {"project": "lin", "root_weight": "lin_r"}
    takes_sparse_features = True


def _read_with_loops(self: Any, x: Any, edges: Any, size: Any = None) -> Any:
    """PyG gives source i and target i a self-loop even if they are in two node sets."""
    if isinstance(x, tuple | list) and isinstance(edges, Tensor):
        counts = size or (len(x[0]), len(x[0] if x[1] is None else x[1]))
        edges = as_graph(edges, tuple(counts), shared_ids=True)  # type: ignore[arg-type]
    return AttentionLayer.read(self, x, edges, size)


class GATConv(_Attending, nn.GATConv, pyg.GATConv):
    takes_sparse_features, read = True, _read_with_loops


class GATv2Conv(_Attending, nn.GATv2Conv, pyg.GATv2Conv):
    takes_sparse_features, read = True, _read_with_loops


class TransformerConv(_Attending, nn.TransformerConv, pyg.TransformerConv):
    optional_parts: ClassVar[dict[str, str]] = {"edge_dim": "lin_edge", "beta": "lin_beta"}


class GINConv(_Lifted, nn.GINConv, pyg.GINConv):
    def differs(self: Any, x: Any, *args: Any, **kwargs: Any) -> bool:
        sources = x[0] if isinstance(x, tuple | list) else x
        is_unreadable = isinstance(sources, Tensor) and sources.dtype not in FLOATS
        return bool(is_unreadable or _Lifted.differs(self, x))


class NNConv(_Lifted, nn.NNConv, pyg.NNConv):
    optional_parts: ClassVar[dict[str, str]] = {"root_weight": "lin"}


class RGCNConv(_Lifted, nn.RGCNConv, pyg.RGCNConv):
    def has_our_options(self) -> bool:
        return bool(self.node_dim == 0)

    def type_under_autocast(self, out: Tensor, *args: Any, **kwargs: Any) -> torch.dtype:
        return torch.promote_types(out.dtype, torch.get_default_dtype())


class LGConv(_Lifted, nn.LGConv, pyg.LGConv):
    def differs(self, x: Any, edges: Any, edge_weight: Any = None) -> bool:  # type: ignore[override]
        """PyG's result has the wider of the two types."""
        is_readable = isinstance(x, Tensor) and x.dtype in FLOATS
        return not (is_readable and (edge_weight is None or edge_weight.dtype == x.dtype))


def _is_stock_linear(part: Module) -> bool:
    return original_class(part) is pyg.Linear and not is_changed(part)


class PNAConv(_Lifted, nn.PNAConv, pyg.PNAConv):
    optional_parts: ClassVar[dict[str, str]] = {"edge_dim": "edge_encoder"}

    scalers: Any = property(lambda self: self.aggr_module.scaler)

    def joined_reductions(self: Any) -> Any:
        return reduction_of(self.aggr_module.aggr)

    def has_our_aggregation(self: Any) -> bool:
        scaled = self.aggr_module
        if type(scaled) is not pyg.DegreeScalerAggregation or any(
            map(is_changed, scaled.modules())
        ):
            return False
        are_joined = getattr(scaled.aggr, "mode", "cat") == "cat"
        are_known = isinstance(scaled.scaler, list | tuple) and {*scaled.scaler} <= {*SCALERS}
        return are_joined and are_known and reduction_of(scaled.aggr) is not None

    def has_our_options(self) -> bool:
        """Ours calls the encoder once for each tower."""
        encoder = self.edge_encoder
        return bool(self.node_dim == 0) and (encoder is None or _is_stock_linear(encoder))

    def begins_with_linear(self, post: Any) -> bool:
        is_sequence = original_class(post) is Sequential and not is_changed(post)
        return is_sequence and _is_stock_linear(post[0])

    def differs(self, x: Any, edges: Any, edge_attr: Any = None) -> bool:  # type: ignore[override]
        """PyG gives other shapes the width that it expects."""
        is_matrix = isinstance(x, Tensor) and x.shape[1:] == (self.in_channels,)
        return not (is_matrix and (edge_attr is None or edge_attr.dim() == 2))


GINEConv = extended(pyg.GINEConv, (with_lazy_edges,))
"""The name by which the pickles of earlier releases know it."""


def convert(layer: Any) -> bool:
    """Change the layer's class if it is one of those above, and has not been edited."""
    lifted = _LIFTED.get(type(layer))
    if not (lifted and is_stock(layer, pyg.Linear) and lifted.has_our_aggregation(layer)):
        return False
    layer.__class__ = lifted
    for name in layer.optional_parts.values():
        if not hasattr(layer, name):
            setattr(layer, name, None)
    for part in linear_parts(layer):
        part.__class__ = Linear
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
