"""Which member of a batch each node belongs to, however the caller says it."""

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from graphnn.graph import Batch, Graph, complete_bipartite
from graphnn.graph.checks import as_ids
from graphnn.graph.snapshots import is_same, snapshot
from graphnn.graph.views import View
from graphnn.runtime.modes import is_plain_eager, is_tracing, outside_modes

Members = Graph | Tensor | None
"""A graph or a batch of them; PyG's `batch` vector [N]; or None, for nodes of one graph."""

_SEEN = WeakIdKeyDictionary()  # an entry lasts as long as the caller's vector


def membership(batch: Members, x: Tensor, count: int | None = None) -> Graph:
    """An edge from each row of `x` to its graph. There are `count` graphs, or as many as named."""
    if isinstance(batch, Batch | View):  # a view of a batch has the same members
        members = batch.membership()
    elif batch is None or isinstance(batch, Graph):
        members = _all_in_one(x.shape[0] if batch is None else batch.num_dst, x.device)
    else:
        members = _of_vector(as_ids(batch, "batch"), count)
    if members.num_src != x.shape[0]:
        raise ValueError(f"the batch has {members.num_src} nodes, but there are {x.shape[0]} rows")
    return members


def members_of(edges: Graph | Tensor, batch: Tensor | None) -> Members:
    """What a call says about its members: the `batch` vector, or else its edges, if they know."""
    return edges if batch is None and isinstance(edges, Batch | View) else batch


def _all_in_one(num_nodes: int, device: torch.device) -> Graph:
    if is_tracing():
        return _listed(torch.zeros(num_nodes, dtype=torch.int64, device=device), 1)
    return complete_bipartite(num_nodes, 1, device)


def _of_vector(index: Tensor, count: int | None) -> Graph:
    """Every layer of a model gets the same vector, which is checked and sorted once."""
    if not is_plain_eager():
        return _listed(index, count)
    with outside_modes():
        seen, seen_count, members = _SEEN.get(index, (None, None, None))
        if members is None or seen_count != count or not is_same(seen, index):
            members = _listed(index, count)
            _SEEN[index] = snapshot(index), count, members
    return members


def _listed(index: Tensor, count: int | None) -> Graph:
    if count is None:
        count = torch.cat([index + 1, index.new_zeros(1)]).max().item()  # type: ignore[assignment]
    nodes = torch.arange(index.shape[0], device=index.device)
    try:
        return Graph(torch.stack([nodes, index.long()]), (index.shape[0], count))  # type: ignore[arg-type]
    except ValueError as error:
        raise ValueError(f"batch must number the graphs from 0 to {count} - 1: {error}") from None
