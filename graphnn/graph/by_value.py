"""Finds a `Graph` by its ids, for callers that make the same edges anew at every call."""

import threading
from collections.abc import Callable, Hashable
from weakref import WeakSet, WeakValueDictionary

from torch import Tensor

from graphnn.graph.graph import Graph
from graphnn.graph.snapshots import is_same, snapshot


class Known:
    """A graph and the ids that it was made from. It can be found for as long as it is held."""

    def __init__(self, graph: Graph, ids: tuple[Tensor, ...], peers: "WeakSet[Known]") -> None:
        self.graph = graph
        self.snapshots = [snapshot(each) for each in ids]
        self.peers = peers  # which last as long as any of them does


_BY_SIZES: "WeakValueDictionary[Hashable, WeakSet[Known]]" = WeakValueDictionary()
_LOCK = threading.Lock()


def find(ids: tuple[Tensor, ...], kind: Hashable, build: Callable[[], Graph]) -> Known:
    """The graph that was built from equal `ids` of the same `kind`, or else `build()`."""
    sizes = kind, ids[0].device, *[each.shape for each in ids]
    with _LOCK:
        peers = _BY_SIZES.setdefault(sizes, WeakSet())
        candidates = list(peers)
    for known in candidates:
        if all(map(is_same, known.snapshots, ids)):
            return known
    known = Known(build(), ids, peers)
    with _LOCK:
        peers.add(known)
    return known
