"""Keeps the rows of nodes without edges, which may hold anything, out of work on all nodes."""

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.ops.degree import degree_power
from graphnn.ops.reductions.base import align
from graphnn.runtime.modes import is_plain_eager
from graphnn.runtime.transfers import GPUS


def with_used_rows(graph: Graph, x: Tensor) -> Tensor:
    """x [num_dst, ...], in which a target without an edge has a copy of a row that has one."""
    if is_plain_eager() and not graph.is_traced() and graph.device.type not in GPUS:
        unused, used = graph.derive("unused", lambda: _unused(graph))
        if not len(unused):
            return x
        return x.index_copy(0, unused, x.detach()[used].expand(len(unused), *x.shape[1:]))
    if not graph.num_dst:
        return x
    # Their number would depend on the ids, and a GPU would be waited for.
    share = degree_power(graph, -1.0, torch.float32)
    spare = x.detach().index_select(0, share.argmax().view(1))
    return torch.where(align(share > 0, x), x, spare)


def with_used_sources(graph: Graph, src: Tensor) -> Tensor:
    """src [num_src, ...], safe to map: a silent source's NaN would reach the map's gradient."""
    if not (torch.is_grad_enabled() and graph.num_src):
        return src
    return with_used_rows(graph.reversed(), src)


def _unused(graph: Graph) -> tuple[Tensor, Tensor]:
    """The targets without an edge, and one that has the most."""
    degree = graph.csr().offsets.diff()
    return (degree == 0).nonzero().squeeze(1), degree.argmax().view(1)
