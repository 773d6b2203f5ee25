"""What the host must know of a graph on a GPU, to derive its forms without waiting for sizes."""

from typing import NamedTuple

import torch
from torch import Tensor

from graphnn.graph import csr
from graphnn.graph.checks import check_ids


class Counts(NamedTuple):
    loops: int | None
    cuts: tuple[int | None, int | None]
    """The most that hubs need, by source and by target, even with one more edge at each node."""


UNKNOWN = Counts(None, (None, None))


def counted(edges: Tensor, num_src: int, num_dst: int, device: torch.device) -> Counts:
    """For `edges` [2, E] that will be on `device`. It checks their ids, all in one wait."""
    limit, wide = csr.SEGMENT_EDGES[device.type], edges.long()
    ones = wide.new_ones(1).expand(wide.shape[1])
    found = [(wide[0] == wide[1]).sum()]
    for ids, count in zip(wide, (num_src, num_dst), strict=True):
        # An id that is out of range at either end goes to an extra, last node.
        nodes = ids.clamp(-1, count) % (count + 1)
        degrees = wide.new_zeros(count + 1).index_add_(0, nodes, ones)
        found += [degrees[-1], (degrees // limit).sum()]
    loops, bad_sources, source_cuts, bad_targets, target_cuts = torch.stack(found).tolist()
    if bad_sources or bad_targets:
        check_ids(edges, num_src, num_dst)
    return Counts(loops, (source_cuts, target_cuts))


def positions(mask: Tensor, count: int | None) -> Tensor:
    """Where `mask` [E] is true. Given their `count`, a GPU is not waited for."""
    return (mask.nonzero() if count is None else mask.nonzero_static(size=count)).squeeze(1)
