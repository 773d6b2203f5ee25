"""Layers for several kinds of node and edge. All the kinds of edge run in one kernel."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, ModuleDict, Parameter

from graphnn.graph.typed import Metadata, TypedGraph, as_typed_graph
from graphnn.nn.graph.projection import projection
from graphnn.nn.graph.pyg_tools import RefusesMasks
from graphnn.ops import messages, propagate
from graphnn.ops.relational import relation_means

ByKind = Mapping[str, Tensor]


class HeteroDictLinear(Module):
    """A linear map for each kind of node. With -1 for a width, the first call gives it.

    Shapes: [nodes, in_channels] -> [nodes, out_channels], for each kind.
    """

    def __init__(
        self,
        in_channels: int | Mapping[str, int],
        out_channels: int,
        types: Sequence[str] | None = None,
        bias: bool = True,
    ) -> None:
        super().__init__()
        if isinstance(in_channels, int):
            if types is None:
                raise ValueError("with one width for all, types= names the kinds of node")
            in_channels = dict.fromkeys(types, in_channels)
        self.lins = ModuleDict()
        for kind, width in in_channels.items():
            # `add_module` would refuse a kind such as "items", which names a method.
            self.lins._modules[kind] = projection(width, out_channels, bias)

    def reset_parameters(self) -> None:
        for lin in self.lins.children():
            lin.reset_parameters()  # type: ignore[operator]

    def forward(self, x_dict: ByKind) -> dict[str, Tensor]:
        if unknown := [kind for kind in x_dict if kind not in self.lins]:
            raise ValueError(f"the layer has no kind {unknown[0]!r}, only {[*self.lins]}")
        return {kind: self.lins[kind](x) for kind, x in x_dict.items()}


class TypedLayer(RefusesMasks):
    def __init__(self, metadata: Metadata) -> None:
        super().__init__()
        self.node_types = [*metadata[0]]
        self.edge_types = [(source, name, target) for source, name, target in metadata[1]]

    def in_order(self, weights: Tensor, own: Sequence[Any], wanted: Sequence[Any]) -> Tensor:
        """`weights` has a row for each of the layer's `own` kinds, in their order."""
        if [*own] == [*wanted]:
            return weights
        if unknown := [kind for kind in wanted if kind not in own]:
            raise ValueError(f"the layer was built without the kind {unknown[0]!r}")
        return torch.stack([weights[own.index(kind)] for kind in wanted]) if wanted else weights[:0]


class HeteroSAGEConv(TypedLayer):
    """x'_i = x_i @ root_k + bias_k + sum over kinds r of (aggr over r's edges (j, i) of x_j) @ W_r

    k is the kind of i, and `aggr` is "mean" or "sum". This is `SAGEConv` under PyG's `to_hetero`,
    with the root matrices and the biases that meet in a kind of node added up.

    Shapes: x_dict [nodes, in_channels] for each kind, and a `TypedGraph` or an `edge_index_dict`
    -> [nodes, out_channels] for each kind.
    """

    def __init__(
        self, in_channels: int, out_channels: int, metadata: Metadata, aggr: str = "mean"
    ) -> None:
        super().__init__(metadata)
        if aggr not in ("mean", "sum", "add"):
            raise ValueError(f"aggr must be 'mean' or 'sum', not {aggr!r}")
        if not isinstance(in_channels, int) or in_channels < 1:
            raise ValueError("all kinds need one width; HeteroDictLinear brings them to it")
        self.in_channels, self.out_channels, self.aggr = in_channels, out_channels, aggr
        self.weight = Parameter(torch.empty(len(self.edge_types), in_channels, out_channels))
        self.root = Parameter(torch.empty(len(self.node_types), in_channels, out_channels))
        self.bias = Parameter(torch.empty(len(self.node_types), out_channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for weights in self.parameters():
            torch.nn.init.uniform_(weights, -(self.in_channels**-0.5), self.in_channels**-0.5)

    def forward(self, x_dict: ByKind, edge_index_dict: TypedGraph | Any) -> dict[str, Tensor]:
        typed = as_typed_graph(edge_index_dict, x_dict)
        x, graph, kinds = typed.join(x_dict), typed.with_own_edges(), [*typed.num_nodes]
        by_edge = self.in_order(self.weight, self.edge_types, typed.edge_kinds)
        weight = torch.cat([by_edge, self.in_order(self.root, self.node_types, kinds)])
        relations: Any = graph.relation_ids()
        share = None
        if self.aggr == "mean":
            share = relation_means(graph, relations, len(weight), x.dtype)
        out = propagate(graph, messages.Relational(weight), src=x, edge=(relations, share))
        biases = self.in_order(self.bias, self.node_types, kinds).to(out.dtype).unbind()
        return {
            kind: rows + bias
            for (kind, rows), bias in zip(typed.split(out).items(), biases, strict=True)
        }

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, {len(self.edge_types)} kinds of edge"
