"""Attention along a band, as dense attention within overlapping blocks of it."""

import math
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from graphnn.graph.structured.bands import Band

dense_attention = torch.ops.aten.scaled_dot_product_attention.default
"""What torch's function calls. Within `using`, that function would come back here."""

BLOCK = 64  # queries that share one range of keys
CPU_NUMBERS = 1 << 21  # in the keys of one call, so that its temporaries reuse memory and cache


def _reach(graph: Band) -> tuple[int, int]:
    """How many blocks of keys before and after its own a block of queries reads."""
    most = graph.num_dst if graph.most is None else graph.most
    least = -graph.num_src if graph.least is None else graph.least
    return max(-(-most // BLOCK), 0), max(-(least // BLOCK), 0)


def keys_per_query(graph: Band) -> int:
    return (sum(_reach(graph)) + 1) * BLOCK


def attend_by_blocks(
    graph: Band, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None,
    scale: float | None, dropout: float,
) -> Tensor:  # fmt: skip
    """Shapes: query [..., num_dst, C]; key and value [..., num_src, C]; mask [..., 1, num_src]."""
    (before, after), heads = _reach(graph), query.shape[:-2]
    blocks, halo = -(-graph.num_dst // BLOCK), before + after
    per_block = max(heads.numel() * keys_per_query(graph) * key.shape[-1], 1)
    per_call = max(CPU_NUMBERS // per_block, halo, 1) if query.is_cpu else blocks

    def cut(x: Tensor, before: int, halo: int) -> list[Tensor]:
        """[..., N, C] -> for each call, [heads, blocks, (1 + halo) BLOCK, C]"""
        ends = 0, 0, before * BLOCK, (blocks + halo - before) * BLOCK - x.shape[-2]
        padded = functional.pad(x, ends).reshape(heads.numel(), blocks + halo, BLOCK, x.shape[-1])
        parts = [*padded.split(per_call, 1), padded.new_zeros(len(padded), 0, *padded.shape[2:])]
        if halo == 0:
            return parts[:-1]
        pairs = pairwise(parts[: -(-blocks // per_call) + 1])
        return [_Overlapped.apply(torch.cat([a, b[:, :halo]], 1), halo) for a, b in pairs]

    first = torch.arange(0, blocks * BLOCK, BLOCK, device=query.device).view(1, blocks, 1, 1)
    sources = first + torch.arange(-before * BLOCK, (after + 1) * BLOCK, device=query.device)
    targets = first + torch.arange(BLOCK, device=query.device).unsqueeze(1)
    allowed = graph.allows(sources, targets) & (sources >= 0) & (sources < graph.num_src)
    queries = cut(query, 0, 0)
    biases = [query.new_zeros(1, 1)] * len(queries)
    if mask is not None:
        biases = cut(mask.mT.expand(*heads, -1, 1), before, halo)
    calls = queries, cut(key, before, halo), cut(value, before, halo), biases
    outs = [
        dense_attention(q, k, v, torch.where(is_edge, bias.mT, -math.inf), dropout, scale=scale)
        for q, k, v, bias, is_edge in zip(*calls, allowed.split(per_call, 1), strict=True)
    ]
    out = torch.cat(outs, 1).view(*heads, blocks * BLOCK, value.shape[-1])
    return out[..., : graph.num_dst, :]


class _Overlapped(torch.autograd.Function):
    """[H, n + halo, BLOCK, C] -> each block with the `halo` after it, without a copy.

    `unfold` is the same view, but its backward pass takes longer than the attention.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, halo: int) -> Tensor:
        ctx.shape, ctx.halo = x.shape, halo
        return x.flatten(1, 2).unfold(1, (1 + halo) * BLOCK, BLOCK).mT

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        total = grad.new_zeros(ctx.shape)
        for at, part in enumerate(grad.split(BLOCK, 2)):
            total[:, at : at + grad.shape[1]] += part
        return total, None
