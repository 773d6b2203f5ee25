"""The heterogeneous graph transformer of Hu et al. (2020)."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter, ParameterDict
from torch.nn.functional import gelu

from graphnn.graph.typed import Metadata, TypedGraph, as_typed_graph
from graphnn.nn.graph.typed import ByKind, HeteroDictLinear, TypedLayer
from graphnn.ops import messages, propagate
from graphnn.ops.relational import by_relation


class HGTConv(TypedLayer):
    """x'_i = g W_out gelu(m_i) + (1 - g) x_i, where g = sigmoid(skip) and, for each head,

        m_i = sum over edges e = (j, i) of softmax_i(p_r q_i . k_j K_r / sqrt(C)) v_j V_r

    r is the kind of e. The maps that give q, k and v, W_out and skip belong to a kind of node. If
    the widths differ, g = 1. As in PyG, a kind that no kind of edge leads to has no result.

    Shapes: x_dict [nodes, in_channels] for each kind, and a `TypedGraph` or an `edge_index_dict`
    -> [nodes, out_channels] for each kind.
    """

    def __init__(
        self,
        in_channels: int | Mapping[str, int],
        out_channels: int,
        metadata: Metadata,
        heads: int = 1,
    ) -> None:
        super().__init__(metadata)
        if out_channels % heads:
            raise ValueError(f"{heads} heads do not divide out_channels={out_channels}")
        self.in_channels, self.out_channels, self.heads = in_channels, out_channels, heads
        self.kqv_lin = HeteroDictLinear(in_channels, 3 * out_channels, self.node_types)
        self.out_lin = HeteroDictLinear(out_channels, out_channels, self.node_types)
        count, width = heads * len(self.edge_types), out_channels // heads
        self.k_rel, self.v_rel = _Matrices(count, width), _Matrices(count, width)
        self.skip, self.p_rel = ParameterDict(), ParameterDict()
        for kind in self.node_types:  # by another way, a kind could not be called "items"
            self.skip._parameters[kind] = Parameter(torch.empty(1))
        for edge_kind in self.edge_types:
            self.p_rel["__".join(edge_kind)] = Parameter(torch.empty(1, heads))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for part in (self.kqv_lin, self.out_lin, self.k_rel, self.v_rel):
            part.reset_parameters()
        for gate in (*self.skip.parameters(), *self.p_rel.parameters()):
            torch.nn.init.ones_(gate)

    def forward(self, x_dict: ByKind, edge_index_dict: TypedGraph | Any) -> dict[str, Tensor]:
        typed = as_typed_graph(edge_index_dict, x_dict)
        mapped = typed.join(self.kqv_lin(x_dict))
        heard = typed.split(gelu(self._attended(typed, *mapped.chunk(3, dim=1))))
        reached = {target for _, _, target in self.edge_types}
        out = self.out_lin({kind: rows for kind, rows in heard.items() if kind in reached})
        for kind, rows in out.items():
            if rows.shape[1] == x_dict[kind].shape[1]:
                gate = self._gate(kind)
                out[kind] = gate * rows + (1 - gate) * x_dict[kind][: rows.shape[0]]
        return out

    def _gate(self, kind: str) -> Tensor:
        return self.skip._parameters[kind].sigmoid()  # type: ignore[union-attr]

    def _attended(self, typed: TypedGraph, key: Tensor, query: Tensor, value: Tensor) -> Tensor:
        """[targets, out_channels]. A source is mapped once for each kind of its edges."""
        graph, split = typed.joined, (self.heads, -1)
        relations: Any = graph.relation_ids()
        to_pairs, to_sources = by_relation(graph.reversed(), relations, len(typed.edge_kinds))
        priors = torch.cat([self.p_rel["__".join(kind)] for kind in self.edge_types])
        sent = []
        for rows, matrices in (
            (key, self.k_rel.by_relation(self.heads) * priors[:, :, None, None]),
            (value, self.v_rel.by_relation(self.heads)),
        ):
            weight = self.in_order(matrices, self.edge_types, typed.edge_kinds)
            mapped = propagate(
                to_sources.reversed(),
                messages.Relational(weight),
                src=rows,
                edge=to_sources.relation_ids(),
            )
            sent.append(mapped.unflatten(1, split))
        if graph.num_dst < graph.num_src:
            query = propagate(typed.own_edges(), src=query)
        attention, asking = messages.DotAttention(), query.unflatten(1, split)
        out = propagate(to_pairs.reversed(), attention, "softmax", src=tuple(sent), dst=asking)
        return out.flatten(1)

    def extra_repr(self) -> str:
        return f"{self.out_channels}, heads={self.heads}"


class _Matrices(Module):
    """A square matrix for each head and kind of edge, in PyG's order."""

    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.weight = Parameter(torch.empty(count, width, width))

    def reset_parameters(self) -> None:
        bound = self.weight.shape[1] ** -0.5
        torch.nn.init.uniform_(self.weight, -bound, bound)

    def by_relation(self, heads: int) -> Tensor:
        """[kinds of edge, heads, width, width]"""
        return self.weight.unflatten(0, (heads, -1)).transpose(0, 1)
