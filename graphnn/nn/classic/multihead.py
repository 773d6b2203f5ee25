"""Multi-head attention: softmax over the complete graph of tokens, or over any other."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, pad

from graphnn.graph import Graph, as_graph
from graphnn.graph.structured import shared
from graphnn.graph.structured.bands import Band
from graphnn.graph.structured.tokens import among_tokens
from graphnn.ops import Matrix, Softmax, messages, propagate
from graphnn.ops.attention import weight_matrix, weights_by_edge
from graphnn.ops.following import followed_graph

_MESSAGE = messages.MaskedAttention()


class MultiheadAttention(torch.nn.MultiheadAttention):
    """y_i = W_o concat over heads of sum over edges (j, i) of softmax_i(q_i . k_j / sqrt(C)) v_j

    The graph is complete, or causal if `is_causal`, unless `graph` gives one from the keys to
    the queries, which every sample shares. Masks apply as well. A query with no key gets zeros
    before W_o.

    Shapes are torch's. With `graph`, the weights are [B, E] or [B, heads, E], in its edge order.
    """

    def forward(  # type: ignore[override]
        self, query: Tensor, key: Tensor, value: Tensor, key_padding_mask: Tensor | None = None,
        need_weights: bool = True, attn_mask: Tensor | None = None,
        average_attn_weights: bool = True, is_causal: bool = False,
        graph: Graph | Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None]:  # fmt: skip
        is_batched = query.dim() == 3
        is_flat = need_weights and graph is None  # batched products take one axis of heads
        q, k, v = self._heads(query, key, value, is_flat)
        heads, queries, keys = self.num_heads, q.shape[-2], k.shape[-2]
        batch = q.shape[0] // heads if is_flat else q.shape[0]
        mask = _joint_mask(attn_mask, key_padding_mask, (batch, heads, queries, keys), q.dtype)
        if is_flat and mask is not None and mask.dim() == 4:
            mask = mask.expand(-1, heads, -1, -1).flatten(0, 1)
        extra = (self.bias_k is not None) + self.add_zero_attn
        if is_causal and attn_mask is not None:  # then it is a hint that the mask is causal
            is_causal = graph is None and key_padding_mask is None and not (need_weights or extra)
            mask = None if is_causal else mask
        followed = followed_graph(q.device) if graph is None else None
        if followed is not None and (keys == queries or self._continues(query, key, followed)):
            tokens = among_tokens(followed, keys, queries, is_causal, mask is not None)
        else:
            tokens = _token_graph(graph, is_causal, keys, queries, q.device)
        if extra:
            k, v = self._with_extra(k, self.bias_k), self._with_extra(v, self.bias_v)
            tokens = _with_extra_keys(tokens, extra)
            mask = None if mask is None else pad(mask, (0, extra))
        dropout, weights = self.dropout if self.training else 0.0, None
        if not need_weights:
            edge = None if mask is None else Matrix(mask)
            out = propagate(
                tokens, _MESSAGE, Softmax(dropout), src=(k, v), dst=q, edge=edge, node_dim=-2
            )
        elif graph is None:
            tokens, matrix = weight_matrix(tokens, q, k, mask, dropout)
            out = propagate(tokens, messages.weighted, src=v, edge=matrix, node_dim=-2)
            out = out.view(batch, heads, queries, self.head_dim)
            weights = matrix.values.view(batch, heads, queries, keys + extra)
        else:
            by_edge = weights_by_edge(tokens, q, k, mask, dropout)
            out = propagate(tokens, messages.weighted, src=v, edge=by_edge, node_dim=-2)
            weights = by_edge.movedim(0, -1)
        out = out.transpose(1, 2) if self.batch_first or not is_batched else out.permute(2, 0, 1, 3)
        out = self.out_proj(out.reshape(*query.shape[:-1], self.embed_dim))
        if weights is not None:
            weights = weights.mean(1) if average_attn_weights else weights
            weights = weights if is_batched else weights.squeeze(0)
        return out, weights

    def _continues(self, query: Tensor, key: Tensor, graph: Graph) -> bool:
        """Whether the queries are the last keys and no other text, or `graph` is made for them."""
        axis = int(self.batch_first and query.dim() == 3)
        keys, queries = key.shape[axis], query.shape[axis]
        if (graph.num_src, graph.num_dst) == (keys, queries):
            return True
        return queries < keys and key.narrow(axis, keys - queries, queries).equal(query)

    def _heads(self, query: Tensor, key: Tensor, value: Tensor, is_flat: bool) -> Any:
        """The projections, each [B, heads, tokens, C] or [B heads, tokens, C]."""
        batch_axis = 0 if self.batch_first else 1
        if (
            query.dim() not in (2, 3)
            or key.dim() != query.dim()
            or key.shape[:-1] != value.shape[:-1]
            or (query.dim() == 3 and key.shape[batch_axis] != query.shape[batch_axis])
            or (query.shape[-1], key.shape[-1], value.shape[-1])
            != (self.embed_dim, self.kdim, self.vdim)
        ):
            raise ValueError(
                f"query, key and value of widths {self.embed_dim}, {self.kdim} and {self.vdim} "
                f"cannot have shapes {[list(x.shape) for x in (query, key, value)]}"
            )

        def split(x: Tensor, count: int) -> tuple[Tensor, ...]:
            lead = x.shape[:2] if x.dim() == 3 else (1, x.shape[0])
            order = (2, 1, 3, 0, 4) if x.dim() == 3 and batch_axis else (2, 0, 3, 1, 4)
            x = x.view(*lead, count, self.num_heads, self.head_dim).permute(order)
            return (x.flatten(1, 2) if is_flat else x).unbind()

        weight, bias = self.in_proj_weight, self.in_proj_bias
        if query is key and key is value and weight is not None:
            return split(linear(query, weight, bias), 3)
        separate = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        weights = separate if weight is None else weight.chunk(3)
        biases = (None,) * 3 if bias is None else bias.chunk(3)
        terms = zip((query, key, value), weights, biases, strict=True)
        return [split(linear(*term), 1)[0] for term in terms]

    def _with_extra(self, x: Tensor, learned: Tensor | None) -> Tensor:
        if learned is not None:
            token = learned.view(self.num_heads, -1).repeat(
                x.shape[:-2].numel() // self.num_heads, 1
            )
            x = torch.cat([x, token.view(*x.shape[:-2], 1, self.head_dim)], -2)
        return pad(x, (0, 0, 0, 1)) if self.add_zero_attn else x


def _token_graph(graph: Any, is_causal: bool, keys: int, queries: int, device: Any) -> Any:
    if graph is None:
        return shared.band(keys, queries, 0 if is_causal else None, None, keys != queries, device)
    graph = as_graph(graph, keys if keys == queries else (keys, queries))
    if (graph.num_src, graph.num_dst) != (keys, queries):
        raise ValueError(f"{graph} does not lead from {keys} keys to {queries} queries")
    if is_causal:
        raise ValueError("with graph=, make the graph causal, or pass the causal mask as well")
    return graph


def _with_extra_keys(graph: Graph, extra: int) -> Graph:
    """`graph`, and then an edge from each of `extra` new keys to every query."""
    new = Band(extra, graph.num_dst, None, None, True, graph.device)
    counts = graph.num_src + extra, graph.num_dst
    if isinstance(graph, Band) and graph.is_complete:
        return Band(*counts, None, None, True, graph.device)
    shift = torch.tensor([[graph.num_src], [0]], device=graph.device)
    return graph.derive(
        ("extra keys", extra),
        lambda: Graph(torch.cat([graph.edge_index, new.edge_index + shift], 1), counts),
    )


def _joint_mask(
    mask: Tensor | None, padding: Tensor | None, shape: tuple[int, ...], dtype: torch.dtype
) -> Tensor | None:
    """The sum of torch's two masks, which broadcasts against [B, heads, queries, keys]."""
    batch, heads, queries, keys = shape
    if mask is not None:
        shapes = (queries, keys), (batch * heads, queries, keys)
        mask = _additive(mask, "attn_mask", shapes, dtype)
        mask = mask if mask.dim() == 2 else mask.view(batch, heads, queries, keys)
    if padding is None:
        return mask
    rows = [(batch, keys), (keys,)] if batch == 1 else [(batch, keys)]
    padding = _additive(padding, "key_padding_mask", rows, dtype).view(batch, 1, 1, keys)
    return padding if mask is None else mask + padding


def _additive(mask: Tensor, name: str, shapes: Any, dtype: torch.dtype) -> Tensor:
    if mask.shape not in shapes:
        raise ValueError(f"{name} must have shape {list(shapes[0])}, not {list(mask.shape)}")
    if mask.dtype == torch.bool:
        return torch.zeros_like(mask, dtype=dtype).masked_fill_(mask, -math.inf)
    if not mask.is_floating_point():
        raise TypeError(f"{name} must be bool, with True for hidden, or float, not {mask.dtype}")
    return mask.to(dtype)
