"""A maximum that says where it came from, and the way back."""

import math

import torch
from torch import Tensor

from graphnn.graph.structured.resampling import Unpooling
from graphnn.graph.structured.stencils import Stencil
from graphnn.ops import messages
from graphnn.ops.core import propagate
from graphnn.ops.reductions.extremes import Winner
from graphnn.ops.routes import dense_grids
from graphnn.ops.routes.backend import chosen, note_dense, observing
from graphnn.ops.sites.signal import Signal


def max_with_indices(graph: Stencil, src: Signal) -> tuple[Signal, Signal]:
    """The largest source of each target, and its position in the flattened source grid."""
    found = dense_grids.max_with_indices(graph, src) if chosen() == "auto" else None
    if found is not None:
        note_dense(graph, messages.copy, "max")
        return found
    out = propagate(graph, messages.copy, "max", src=src)
    with observing(None):
        edges = propagate(graph, messages.copy, Winner(), src=src.rows().detach())
    places = graph.source.places()[graph.endpoints()[0]] % math.prod(graph.source.dense_size)
    indices = torch.cat([places, places.new_zeros(1)])[edges]  # the zero is for no edge, -1
    return out, Signal.from_rows(graph.target, indices)


def unpool(graph: Unpooling, src: Signal) -> Signal:
    """Each number at the position that its index gives, and zeros elsewhere."""
    out = dense_grids.unpool(graph, src) if chosen() == "auto" else None
    if out is not None:
        note_dense(graph, messages.copy, "sum")
        return out
    rows, (sources, targets) = src.rows(), graph.edge_index
    last = sources.new_zeros(graph.num_dst).scatter_reduce(0, targets, sources, "amax")
    sent = propagate(graph, _last_only, src=rows.flatten(), edge=last[targets] == sources)
    return Signal.from_rows(graph.target, sent.view(graph.target.num_sites, *rows.shape[1:]))


def _last_only(src: Tensor, dst: None, is_last: Tensor) -> Tensor:
    """As in torch, the last of several numbers for a place is kept, and all get its gradient."""
    return torch.where(is_last, src, (src - src.detach()).nan_to_num())
