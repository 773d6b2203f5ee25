"""Attention of every node to all the nodes of its own graph."""

from typing import NamedTuple

import torch
from torch import Tensor

from graphnn.graph import Graph, complete
from graphnn.ops import messages
from graphnn.ops.checks import check_device
from graphnn.ops.core import propagate
from graphnn.ops.edge_data import Matrix
from graphnn.ops.members.membership import Members, membership
from graphnn.ops.reductions import Softmax
from graphnn.ops.routes.backend import chosen
from graphnn.runtime.modes import is_tracing
from graphnn.runtime.transfers import sent

_MOST_PADDING = 1.5  # a graph is padded to at most so many times its size
_SMALL = 32  # up to so many nodes in a node's graph, on average, an edge per pair is faster


class _Padding(NamedTuple):
    """The graphs in groups of like size. Each is padded with copies of its last node."""

    nodes: Tensor
    """The node in each slot, for all the groups in turn."""
    slots: Tensor
    """The slot of each node."""
    is_padding: list[Tensor]
    """[graphs, slots] for each group."""


def attend_within(batch: Members, packed: Tensor, dropout: float) -> Tensor:
    """out[i] = sum over the nodes j of i's graph of softmax_i(q_i . k_j / sqrt(C)) v_j

    Shapes: `packed` [N, 3, heads, C] holds q, k and v -> [N, heads, C].
    """
    members, softmax = membership(batch, packed), Softmax(dropout)
    check_device(members, packed, "x")
    if batch is None or is_tracing() or chosen() != "auto" or _are_small(members):
        graph = complete(members.num_src, members.device) if batch is None else _all_pairs(members)
        query, key, value = packed.unbind(1)
        return propagate(graph, messages.DotAttention(), softmax, src=(key, value), dst=query)
    padding = members.derive("padding", lambda: _padding(members))
    groups = packed.index_select(0, padding.nodes).split([m.numel() for m in padding.is_padding])
    outs = [
        _attend_padded(*group, softmax) for group in zip(groups, padding.is_padding, strict=True)
    ]
    return (outs[0] if len(outs) == 1 else torch.cat(outs)).index_select(0, padding.slots)


def _are_small(members: Graph) -> bool:
    pairs = members.derive("pairs", lambda: int(members.origin().in_degree().square().sum()))
    return pairs <= _SMALL * members.num_src


def _attend_padded(packed: Tensor, is_padding: Tensor, softmax: Softmax) -> Tensor:
    """[graphs * slots, 3, heads, C] -> [graphs * slots, heads, C]"""
    query, key, value = (t.transpose(1, 2) for t in packed.unflatten(0, is_padding.shape).unbind(2))
    mask = packed.new_zeros(is_padding.shape).masked_fill_(is_padding, -torch.inf)
    out = propagate(
        complete(is_padding.shape[1], packed.device),
        messages.MaskedAttention(),
        softmax,
        src=(key, value),
        dst=query,
        edge=Matrix(mask[:, None, None]),
        node_dim=-2,
    )
    return out.transpose(1, 2).flatten(0, 1)


def _padding(members: Graph) -> _Padding:
    """It is worked out on the host, if that still has the members."""
    order, sizes, starts = _grouped(members.origin())
    places, masks = [], []
    left = sizes.nonzero().squeeze(1)
    while len(left):
        width = int(sizes[left].max())
        fits = sizes[left] * _MOST_PADDING >= width
        group, left = left[fits], left[~fits]
        steps, last = torch.arange(width, device=sizes.device), sizes[group, None] - 1
        places.append((starts[group, None] + steps.minimum(last)).flatten())
        masks.append(steps > last)
    nodes = order[torch.cat(places)]
    real = (~torch.cat([mask.flatten() for mask in masks])).nonzero().squeeze(1)
    slots = torch.empty_like(real).index_copy_(0, nodes[real], real)
    nodes, slots, *masks = (sent(each, members.device) for each in (nodes, slots, *masks))
    return _Padding(nodes, slots, masks)


def _all_pairs(members: Graph) -> Graph:
    """An edge between every two nodes of each graph."""

    def build() -> Graph:
        if not is_tracing() and members.origin() is not members:
            return _all_pairs(members.origin()).to(members.device)
        index = members.edge_index[1]
        order, sizes, starts = _grouped(members)
        degree = sizes[index]
        targets = torch.repeat_interleave(degree)
        shift = starts[index] + degree - degree.cumsum(0)
        places = shift.index_select(0, targets) + torch.arange(
            targets.shape[0], device=index.device
        )
        return Graph(torch.stack([order.index_select(0, places), targets]), members.num_src)

    return members.derive("all pairs", build)


def _grouped(members: Graph) -> tuple[Tensor, Tensor, Tensor]:
    """The nodes graph by graph; and each graph's size, and its start in that list."""
    sizes = members.in_degree()
    return members.edge_index[1].argsort(stable=True), sizes, sizes.cumsum(0) - sizes
