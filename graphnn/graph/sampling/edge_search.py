"""Finds the edges between given nodes of a graph on the CPU, however many neighbours they have."""

import numpy

from graphnn.graph.graph import Graph

_LOW_HALF = 0xFFFFFFFF


def places_between(graph: Graph, pairs: numpy.ndarray) -> numpy.ndarray:
    """The places in `graph.csr()`, rising, of all edges either way between `pairs` [2, P]."""
    firsts, ends = _runs(graph, pairs)
    counts = ends - firsts
    earlier = counts.cumsum() - counts
    found = numpy.arange(counts.sum()) + (firsts - earlier).repeat(counts)
    places = numpy.sort(_by_source(graph)[found] & _LOW_HALF)
    is_new = numpy.ones(len(places), bool)
    is_new[1:] = places[1:] != places[:-1]
    return places[is_new].astype(numpy.int32)


def are_joined(graph: Graph, pairs: numpy.ndarray) -> numpy.ndarray:
    """Whether each of `pairs` [2, P] has an edge, either way."""
    firsts, ends = _runs(graph, pairs)
    there, back = (firsts < ends).reshape(2, -1)
    return there | back


def _runs(graph: Graph, pairs: numpy.ndarray) -> tuple[numpy.ndarray, numpy.ndarray]:
    """Where each pair's edges begin and end in `_by_source`; then the same for the way back."""
    sources, targets = pairs.ravel().astype(numpy.int64), pairs[::-1].ravel()
    keys, starts = _by_source(graph), graph.csr().offsets.numpy()
    bounds = sources[:, None] << 32 | starts[targets[:, None] + (0, 1)]
    order = bounds[:, 0].argsort()  # searches that follow each other then share the cache
    runs = numpy.empty_like(bounds)
    runs[order] = keys.searchsorted(bounds[order])
    return runs[:, 0], runs[:, 1]


def _by_source(graph: Graph) -> numpy.ndarray:
    """Each edge's source and place as one number, sorted.

    A target's places are consecutive, so the edges from one source to one target form a run.
    """

    def build() -> numpy.ndarray:
        keys = numpy.left_shift(graph.csr().neighbour.numpy(), 32, dtype=numpy.int64)
        keys |= numpy.arange(len(keys), dtype=numpy.int32)
        keys.sort()
        return keys

    return graph.derive("by_source", build)
