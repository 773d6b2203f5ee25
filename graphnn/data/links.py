"""Edges to hold out, and pairs of nodes that are not edges, for link prediction."""

from typing import NamedTuple

import numpy
import torch
from torch import Tensor

from graphnn.data.splits import Fractions, random_split
from graphnn.graph import Graph
from graphnn.graph.sampling import node_list

_ATTEMPTS = 20


class LinkSplit(NamedTuple):
    """`graph` has only the edges of the `train` pairs. Each part lists its pairs once: [2, P]."""

    graph: Graph
    train: Tensor
    val: Tensor
    test: Tensor


def split_links(graph: Graph, fractions: Fractions = (0.85, 0.05, 0.1), seed: int = 0) -> LinkSplit:
    """Hold out pairs of joined nodes, along with every edge between them in either direction."""
    edges = graph.edge_index.cpu()
    is_loop, keys = (edges[0] == edges[1]).numpy(), _pair_keys(*edges.numpy())
    _, first, pair = numpy.unique(keys[~is_loop], return_index=True, return_inverse=True)
    train, val, test = random_split(len(first), fractions, seed)
    is_kept, pairs = is_loop.copy(), edges[:, ~is_loop][:, first]
    is_kept[~is_loop] = numpy.isin(pair, train.numpy())
    relations = None if graph.relations is None else graph.relations.cpu()[is_kept]
    kept = Graph(edges[:, is_kept], graph.num_nodes, relations=relations)
    return LinkSplit(
        kept.to(graph.device), *(pairs[:, p].to(graph.device) for p in (train, val, test))
    )


def non_edges(graph: Graph, sources: Tensor, seed: int = 0, power: float = 0.0) -> Tensor:
    """[2, len(sources)]: each source with a random other node that no edge joins it to.

    That node is drawn in proportion to (its in-degree + 1) ** `power`.
    """
    generator, count = numpy.random.default_rng(seed), graph.num_nodes
    starts = node_list(sources, count, "sources").numpy()
    joined = graph.derive(
        "pair_keys",
        lambda: numpy.sort(numpy.append(_pair_keys(*graph.endpoints().cpu().numpy()), 2**62)),
    )

    def is_taken(a: numpy.ndarray, b: numpy.ndarray) -> numpy.ndarray:
        keys = _pair_keys(a, b)
        return (a == b) | (joined[joined.searchsorted(keys)] == keys)

    def draw(size: int) -> numpy.ndarray:
        if not power:
            return generator.integers(count, size=size)
        ends = graph.derive(
            ("degree_sums", power),
            lambda: ((graph.in_degree().cpu().numpy() + 1.0) ** power).cumsum(),
        )
        return ends[:-1].searchsorted(generator.random(size) * ends[-1], side="right")

    targets, left = starts.copy(), numpy.arange(len(starts))
    for _ in range(_ATTEMPTS):
        if len(left):
            targets[left] = draw(len(left))
            left = left[is_taken(starts[left], targets[left])]
    for at in left:  # these are joined to most nodes
        free = (~is_taken(numpy.full(count, starts[at]), numpy.arange(count))).nonzero()[0]
        if not len(free):
            raise ValueError(f"node {starts[at]} is joined to all others, so it has no non-edge")
        targets[at] = generator.choice(free)
    return torch.from_numpy(numpy.stack([starts, targets])).to(graph.device)


def _pair_keys(a: numpy.ndarray, b: numpy.ndarray) -> numpy.ndarray:
    return numpy.minimum(a, b).astype(numpy.int64) << 32 | numpy.maximum(a, b)
