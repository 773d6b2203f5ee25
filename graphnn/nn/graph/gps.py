"""The graph transformer layer of GraphGPS (Rampasek et al., 2022)."""

from typing import Any, cast

import torch
from torch import Tensor
from torch.nn import Module, Sequential

from graphnn.graph import Graph
from graphnn.nn.classic.activations import as_activation
from graphnn.nn.classic.dropout import Dropout
from graphnn.nn.classic.linear import Linear
from graphnn.nn.fusing import fused
from graphnn.nn.graph.base import reset
from graphnn.nn.graph.norms import Norm, new_norm, normalized, takes_batch
from graphnn.ops.members.attention import attend_within
from graphnn.ops.members.membership import Members, members_of
from graphnn.ops.nodes.dropout import check_probability, dropout
from graphnn.ops.nodes.projection import check_projection, project


class GPSConv(Module):
    """x' = norm3(h + mlp(h)), where h = norm1(x + conv(x)) + norm2(x + attention(x))

    Each node attends to all the nodes of its own graph. Attention sees no edges, so add
    `random_walk_pe` or `laplacian_eigenvector_pe` to the model's input.

    Args:
        conv: a graph layer that keeps the width, or None. It gets the call's further arguments.
        dropout: on both branches, and within `mlp`.
        act, norm: names or modules, as for the models.
        attn_type: only "multihead".
        attn_kwargs: the attention's `dropout` and `bias`.

    Shapes: x [N, channels] on a graph, a `Batch`, or raw edges with `batch` -> [N, channels].
    """

    def __init__(
        self,
        channels: int,
        conv: Module | None,
        heads: int = 1,
        dropout: float = 0.0,
        act: str | Module = "relu",
        act_kwargs: dict[str, Any] | None = None,
        norm: Norm = "batch_norm",
        norm_kwargs: dict[str, Any] | None = None,
        attn_type: str = "multihead",
        attn_kwargs: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        attn_kwargs = attn_kwargs or {}
        if attn_type != "multihead":
            raise ValueError(f"attn_type={attn_type!r} is not supported; choose 'multihead'")
        if others := attn_kwargs.keys() - {"dropout", "bias"}:
            raise ValueError(f"attn_kwargs takes dropout and bias, not {sorted(others)}")
        if heads < 1 or channels % heads:
            raise ValueError(f"{heads} heads cannot share {channels} channels evenly")
        check_probability(attn_kwargs.get("dropout", 0.0))
        self.channels, self.heads, self.dropout = channels, heads, dropout
        self.conv = conv
        self.attn = torch.nn.MultiheadAttention(channels, heads, batch_first=True, **attn_kwargs)
        self.mlp = Sequential(
            Linear(channels, 2 * channels),
            cast(Module, as_activation(act, act_kwargs)),
            Dropout(dropout),
            Linear(2 * channels, channels),
            Dropout(dropout),
        )
        self.norm1, self.norm2, self.norm3 = (
            new_norm(norm, channels, norm_kwargs) for _ in range(3)
        )
        self.norm_with_batch = takes_batch(self.norm1)

    def reset_parameters(self) -> None:
        for child in self.children():
            reset(child)
        self.attn._reset_parameters()

    def forward(
        self, x: Tensor, edge_index: Graph | Tensor, batch: Tensor | None = None, **kwargs: Any
    ) -> Tensor:
        if not isinstance(x, Tensor) or x.dim() != 2:
            raise ValueError("GPSConv takes one node set, as a tensor of shape [nodes, channels]")
        if isinstance(edge_index, Graph) and edge_index.is_bipartite:
            raise ValueError(f"GPSConv attends within whole graphs, so not on {edge_index}")
        members = members_of(edge_index, batch)

        def normed(norm: Module | None, h: Tensor) -> Tensor:
            if norm is None:  # as a lifted layer may have
                return h
            return normalized(norm, h, members) if self.norm_with_batch else norm(h)

        def joined(norm: Module, branch: Tensor) -> Tensor:
            return normed(norm, x + dropout(branch, self.dropout, self.training))

        h = joined(self.norm2, _attended(self.attn, x, members))
        if self.conv is not None:
            h = h + joined(self.norm1, self.conv(x, edge_index, **kwargs))
        return normed(self.norm3, fused(h, self.mlp, plus=h))


def _attended(attn: torch.nn.MultiheadAttention, x: Tensor, batch: Members) -> Tensor:
    check_projection(x, attn.in_proj_weight)
    packed = project(x, attn.in_proj_weight, attn.in_proj_bias)
    packed = packed.unflatten(1, (3, attn.num_heads, attn.head_dim))
    out = attend_within(batch, packed, attn.dropout if attn.training else 0.0)
    return attn.out_proj(out.flatten(1))
