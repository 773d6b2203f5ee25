"""Top-k pooling (Gao and Ji, 2019; Cangea et al., 2018; Knyazev, Taylor and Amer, 2019)."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Parameter

from graphnn.graph import Graph, as_graph
from graphnn.graph.batching.batch import as_batch
from graphnn.nn.classic.activations import Activation, as_activation
from graphnn.ops import edge_softmax
from graphnn.ops.checks import check_device, check_rows
from graphnn.ops.members.membership import members_of, membership
from graphnn.ops.members.selection import best_nodes, edges_among, nodes_above
from graphnn.ops.nodes.projection import check_projection


class Pooled(NamedTuple):
    x: Tensor
    edge_index: Graph | Tensor
    edge_attr: Tensor | None
    batch: Tensor
    perm: Tensor
    score: Tensor


class TopKPooling(torch.nn.Module):
    """x' = multiplier * s_i x_i for the best nodes i of each graph, where s = tanh(x . p / |p|)

    Each graph keeps ceil(ratio * size) nodes, or `ratio` nodes if that is 1 or more. Of equal
    scores the first wins. With `min_score`, s = softmax(x . p) within each graph, which keeps the
    nodes above that, and at least its best. `attn` is scored in place of x.

    Returns:
        x, edge_index, edge_attr, batch: those of the kept nodes and of the edges between them.
            A `Graph` stays a `Graph`, and a `Batch` a `Batch`.
        perm, score: the old id and the score of each kept node.

    Shapes: x [N, F]; attn [N, in_channels], by default x; edge_attr [E, ...].
    """

    def __init__(
        self,
        in_channels: int,
        ratio: float | None = 0.5,
        min_score: float | None = None,
        multiplier: float = 1.0,
        nonlinearity: Activation = "tanh",
    ) -> None:
        super().__init__()
        if min_score is None and not (ratio is not None and ratio > 0):
            raise ValueError(f"without min_score, ratio must be above 0, not {ratio}")
        self.in_channels, self.multiplier = in_channels, multiplier
        self.ratio, self.min_score = ratio, min_score
        self.select = torch.nn.Module()  # for PyG's keys
        self.select.weight = Parameter(torch.empty(1, in_channels))
        self.select.act = as_activation(nonlinearity)  # type: ignore[assignment]
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = self.in_channels**-0.5
        torch.nn.init.uniform_(self.get_parameter("select.weight"), -bound, bound)

    def forward(
        self,
        x: Tensor,
        edge_index: Graph | Tensor,
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
        attn: Tensor | None = None,
    ) -> Pooled:
        if x.dim() != 2:
            raise ValueError(f"TopKPooling takes [nodes, features], not shape {list(x.shape)}")
        graph = as_graph(edge_index, x.shape[0])
        check_rows(graph, x, "x", graph.num_nodes, "nodes")
        for name, rows, count in (("attn", attn, "nodes"), ("edge_attr", edge_attr, "edges")):
            if rows is not None:
                check_rows(graph, rows, name, getattr(graph, f"num_{count}"), count)
        given = members_of(edge_index, batch)
        members = membership(given, x)
        check_device(members, x, "x")

        score, nodes = self._chosen(members, x if attn is None else attn)
        score, index = score.index_select(0, nodes), members.edge_index[1].index_select(0, nodes)
        factor = score if self.multiplier == 1 else self.multiplier * score
        edges, kept = edges_among(graph, nodes)
        pooled: Graph | Tensor = edges
        if isinstance(edge_index, Graph):
            relations = graph.relation_ids()
            kinds = None if relations is None else relations.index_select(0, kept)
            pooled = Graph(edges, nodes.shape[0], relations=kinds)
            if isinstance(given, Graph):
                pooled = as_batch(pooled, nodes.shape[0], index, members.num_dst)
        edge_attr = None if edge_attr is None else edge_attr.index_select(0, kept)
        out = x.index_select(0, nodes) * factor.unsqueeze(1)
        return Pooled(out, pooled, edge_attr, index, nodes, score)

    def _chosen(self, members: Graph, attn: Tensor) -> tuple[Tensor, Tensor]:
        """The scores of all the nodes, and the ids of those to keep."""
        select: Any = self.select
        attn = attn.unsqueeze(1) if attn.dim() == 1 else attn
        if attn.dim() != 2:
            raise ValueError(f"attn must be [nodes, features], not shape {list(attn.shape)}")
        check_projection(attn, select.weight)
        # Unlike a matrix product, this gives equal rows equal scores wherever they lie.
        score = (attn * select.weight).sum(1)
        if self.min_score is not None:
            score = edge_softmax(members, score)
            return score, nodes_above(members, score, self.min_score)
        score = select.act(score / select.weight.norm())
        return score, best_nodes(members, score, self.ratio)  # type: ignore[arg-type]

    def extra_repr(self) -> str:
        rule = f"ratio={self.ratio}" if self.min_score is None else f"min_score={self.min_score}"
        return f"{self.in_channels}, {rule}"
