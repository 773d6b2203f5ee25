"""Edges to hold out, and pairs of nodes that are not edges, for link prediction."""

from collections.abc import Callable
from typing import NamedTuple

import numpy
import torch
import xxhash
from torch import Tensor

from graphnn.data.splits import Fractions, random_split
from graphnn.graph import Graph
from graphnn.graph.sampling.sampler import node_list

PairTest = Callable[[numpy.ndarray], numpy.ndarray]
"""Says yes or no for each of some pairs [2, P]."""

_ATTEMPTS = 20


class LinkSplit(NamedTuple):
    """`graph` has only the edges of the `train` pairs. Each part lists its pairs once: [2, P]."""

    graph: Graph
    train: Tensor
    val: Tensor
    test: Tensor

    def negatives(self, seed: int = 0) -> tuple[Tensor, Tensor]:
        """A pair that is not an edge for each pair of `val`, and for each of `test`.

        None is an edge of any part, and none occurs twice, in either direction. Each starts at its
        edge's first node, unless that has run out of partners.
        """
        edges = torch.cat([self.train, self.val, self.test], dim=1).cpu().numpy()
        held_out = edges[:, self.train.shape[1] :]
        found = _different_non_edges(edges, held_out, self.graph.num_nodes, seed)
        both = torch.from_numpy(found).to(self.graph.device)
        return both[:, : self.val.shape[1]], both[:, self.val.shape[1] :]


class PairSet:
    """Pairs of nodes, whichever way round."""

    def __init__(self, pairs: numpy.ndarray) -> None:
        self._keys = pair_keys(pairs)
        self._keys.sort()

    def has(self, pairs: numpy.ndarray) -> numpy.ndarray:
        keys = pair_keys(pairs)
        if not len(self._keys):
            return numpy.zeros(len(keys), bool)
        return self._keys.take(self._keys.searchsorted(keys), mode="clip") == keys


def split_links(graph: Graph, fractions: Fractions = (0.85, 0.05, 0.1), seed: int = 0) -> LinkSplit:
    """Hold out pairs of joined nodes, along with every edge between them in either direction."""
    edges = graph.edge_index.cpu()
    is_loop, keys = (edges[0] == edges[1]).numpy(), pair_keys(edges.numpy())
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

    That node is drawn in proportion to (its in-degree + 1) ** `power`. The draws are independent,
    as training needs. Validation and test pairs come from `split_links(graph).negatives()`.
    """
    joined = graph.derive("pairs", lambda: PairSet(graph.endpoints().cpu().numpy()))
    return draw_partners(graph, sources, joined.has, seed, power)


def draw_partners(
    graph: Graph,
    sources: Tensor,
    is_joined: PairTest,
    seed: int,
    power: float,
    among: range | None = None,
) -> Tensor:
    """`non_edges`, where `is_joined` says which pairs count as edges, `among` some nodes or all."""
    first, count = (0, graph.num_nodes) if among is None else (among.start, len(among))
    starts = node_list(sources, graph.num_nodes, "sources").numpy()
    generator = _generator(seed, starts)

    def is_taken(pairs: numpy.ndarray) -> numpy.ndarray:
        return (pairs[0] == pairs[1]) | is_joined(pairs)

    def draw(size: int) -> numpy.ndarray:
        if not power:
            return generator.integers(count, size=size)
        ends = graph.derive(
            ("degree_sums", power, among),
            lambda: ((graph.in_degree()[first:][:count].cpu().numpy() + 1.0) ** power).cumsum(),
        )
        return ends[:-1].searchsorted(generator.random(size) * ends[-1], side="right")

    pairs, left = numpy.stack([starts, starts]), numpy.arange(len(starts))
    for _ in range(_ATTEMPTS):
        if len(left):
            pairs[1, left] = first + draw(len(left))
            left = left[is_taken(pairs[:, left])]
    for at in left:  # these are joined to most nodes
        with_all = numpy.stack([numpy.full(count, starts[at]), first + numpy.arange(count)])
        free = (~is_taken(with_all)).nonzero()[0]
        if not len(free):
            raise ValueError(f"node {starts[at]} is joined to all others, so it has no non-edge")
        pairs[1, at] = first + generator.choice(free)
    return torch.from_numpy(pairs).to(graph.device)


def _different_non_edges(
    edges: numpy.ndarray, held_out: numpy.ndarray, num_nodes: int, seed: int
) -> numpy.ndarray:
    """`edges` lists each joined pair once. The result is shaped like `held_out`."""
    wanted, free = held_out.shape[1], num_nodes * (num_nodes - 1) // 2 - edges.shape[1]
    if free < wanted:
        raise ValueError(
            f"{wanted} held-out pairs need as many non-edges, and the graph has {free}; "
            "hold out fewer with fractions="
        )
    generator, joined = _generator(seed, held_out), PairSet(edges)
    found, is_found = numpy.empty_like(held_out), numpy.zeros(wanted, bool)

    def usable(pairs: numpy.ndarray) -> numpy.ndarray:
        """The positions of the non-edges that have not come up before."""
        first = numpy.unique(pair_keys(pairs), return_index=True)[1]
        pairs, earlier = pairs[:, first], PairSet(found[:, is_found])
        return first[(pairs[0] != pairs[1]) & ~joined.has(pairs) & ~earlier.has(pairs)]

    # Start at the edge's first node, failing that at its second, and failing that anywhere.
    for end in [0] * _ATTEMPTS + [1] * _ATTEMPTS + [None] * _ATTEMPTS:
        left = (~is_found).nonzero()[0]
        if not len(left):
            return found
        pairs = generator.integers(num_nodes, size=(2, len(left)))
        if end is not None:
            pairs[0] = held_out[end, left]
        good = usable(pairs)
        found[:, left[good]], is_found[left[good]] = pairs[:, good], True
    if not is_found.all():  # most pairs are taken, so listing them all costs little
        every = numpy.stack(numpy.triu_indices(num_nodes, 1))
        chosen = generator.choice(usable(every), (~is_found).sum(), replace=False)
        found[:, ~is_found] = every[:, chosen]
    return found


def _generator(seed: int, nodes: numpy.ndarray) -> numpy.random.Generator:
    """With the seed alone, any two lists of nodes would get the same partners."""
    return numpy.random.default_rng([seed, xxhash.xxh64_intdigest(nodes.tobytes())])


def pair_keys(pairs: numpy.ndarray) -> numpy.ndarray:
    keys = numpy.left_shift(numpy.minimum(*pairs), 32, dtype=numpy.int64)
    keys |= numpy.maximum(*pairs)
    return keys
