"""Networks that stack one kind of graph layer and give a result per node."""

from abc import abstractmethod
from collections import OrderedDict
from collections.abc import Callable
from copy import deepcopy
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn import ModuleList

from graphnn.graph import Graph
from graphnn.models.layered import Layered
from graphnn.nn import Dropout, GATConv, GATv2Conv, GCNConv, GINConv, SAGEConv
from graphnn.nn.classic.activations import activation
from graphnn.nn.graph.base import reset
from graphnn.nn.graph.projection import projection
from graphnn.ops.nodes.sparse_features import Features

Activation = str | Callable[[Tensor], Tensor] | None


def _batch_norm(channels: int) -> torch.nn.Module:
    return torch.nn.Sequential(OrderedDict(module=torch.nn.BatchNorm1d(channels)))  # PyG's keys


_NORMS = {"batch_norm": _batch_norm, None: torch.nn.Identity}


class Stack(Layered):
    """`num_layers` graph layers, with norm, activation and dropout between them.

    Args:
        out_channels: the width of the last layer; by default `hidden_channels`.
        dropout: on the hidden features.
        act: a name ("relu", "elu", ...), a function or None.
        norm: "batch_norm" or None.
        input_dropout: on the input features.
        options: passed to every layer.

    Shapes: x [N, in_channels], dense or sparse -> [N, out_channels].
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int = 2,
        out_channels: int | None = None,
        dropout: float = 0.0,
        act: Activation = "relu",
        *,
        norm: str | None = None,
        input_dropout: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__()
        if num_layers < 1:
            raise ValueError(f"num_layers must be at least 1, not {num_layers}")
        self.in_channels, self.hidden_channels, self.num_layers = (
            in_channels,
            hidden_channels,
            num_layers,
        )
        self.out_channels = hidden_channels if out_channels is None else out_channels
        self.input_dropout, self.dropout = Dropout(input_dropout), Dropout(dropout)
        self.act = activation(act) if isinstance(act, str) else act or torch.nn.Identity()
        self.make_norm = _choose(_NORMS, norm, "norm")
        widths = [in_channels, *[hidden_channels] * (num_layers - 1), self.out_channels]
        self.convs = ModuleList(
            self.make_layer(*sizes, out_channels is not None and depth == num_layers, **options)
            for depth, sizes in enumerate(pairwise(widths), 1)
        )
        self.norms = ModuleList(self.make_norm(hidden_channels) for _ in range(num_layers - 1))

    @abstractmethod
    def make_layer(
        self, in_channels: int, out_channels: int, is_output: bool, **options: Any
    ) -> torch.nn.Module: ...

    def reset_parameters(self) -> None:
        for child in self.children():
            reset(child)

    def layer(self, depth: int, h: Features, graph: Graph | Tensor, **edge_data: Tensor) -> Tensor:
        out = self.convs[depth](h if depth else self.input_dropout(h), graph, **edge_data)
        if depth == len(self.norms):
            return out
        return self.dropout(self.act(self.norms[depth](out)))


def _choose(table: dict[Any, Any], name: str | None, option: str) -> Any:
    if name not in table:
        raise ValueError(f"{option}={name!r} is not supported; choose from {list(table)}")
    return table[name]


class GCN(Stack):
    """A `Stack` of `GCNConv`, which takes `edge_weight`."""

    supports_edge_weight = True

    def make_layer(
        self, in_channels: int, out_channels: int, is_output: bool, **options: Any
    ) -> torch.nn.Module:
        return GCNConv(in_channels, out_channels, **options)


class GraphSAGE(Stack):
    """A `Stack` of `SAGEConv`."""

    def make_layer(
        self, in_channels: int, out_channels: int, is_output: bool, **options: Any
    ) -> torch.nn.Module:
        return SAGEConv(in_channels, out_channels, **options)


class GAT(Stack):
    """A `Stack` of `GATConv`, or of `GATv2Conv` with `v2=True`, which take `edge_attr`.

    The `heads` share `hidden_channels`. The output layer averages `out_heads` heads, by default
    as many. `dropout` also applies to the attention weights.
    """

    @property
    def supports_edge_attr(self) -> bool:  # type: ignore[override]
        return bool(self.convs[0].edge_dim)

    def make_layer(
        self, in_channels: int, out_channels: int, is_output: bool, **options: Any
    ) -> torch.nn.Module:
        layer = GATv2Conv if options.pop("v2", False) else GATConv
        heads, concat = options.pop("heads", 1), options.pop("concat", True)
        out_heads = options.pop("out_heads", heads)
        if is_output:
            heads, concat = out_heads, False
        if concat and out_channels % heads:
            raise ValueError(f"{heads} heads cannot share {out_channels} channels evenly")
        width = out_channels // heads if concat else out_channels
        return layer(in_channels, width, heads, concat, dropout=self.dropout.p, **options)


class GIN(Stack):
    """A `Stack` of `GINConv`, each with a network of two linear layers."""

    takes_sparse_features = False

    def make_layer(
        self, in_channels: int, out_channels: int, is_output: bool, **options: Any
    ) -> torch.nn.Module:
        # Not out_channels, as in PyG: with one output, a single dead unit would stop training.
        width = self.hidden_channels
        network = _TwoLayers(
            (in_channels, width, out_channels), self.make_norm(width), deepcopy(self.act)
        )
        return GINConv(network, **options)


class _TwoLayers(torch.nn.Module):
    def __init__(
        self, widths: tuple[int, ...], norm: torch.nn.Module, act: Callable[[Tensor], Tensor]
    ) -> None:
        super().__init__()
        self.lins = ModuleList(projection(*sizes) for sizes in pairwise(widths))
        self.norms, self.act = ModuleList([norm]), act

    def forward(self, x: Tensor) -> Tensor:
        return self.lins[1](self.act(self.norms[0](self.lins[0](x))))
