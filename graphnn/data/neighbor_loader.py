"""Batches of sampled neighbourhoods, around nodes or around edges."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import starmap
from typing import Any

import numpy
import torch
from numpy import ndarray
from torch import Tensor

from graphnn.data.links import PairSet, draw_partners
from graphnn.data.neighborhoods import Neighborhood, TypedNeighborhood
from graphnn.graph import Graph, TypedGraph
from graphnn.graph.sampling.edge_search import are_joined
from graphnn.graph.sampling.rows import as_times, checked_weights
from graphnn.graph.sampling.sampler import Sampler, derived_seed, node_list

_OF_TWO_SETS = "source", "to", "target"


class _Loader(ABC):
    _typed: TypedGraph | None = None
    _times: ndarray | None = None  # of the seeds or of the pairs
    _count: int

    def __init__(self, batch_size: int, shuffle: bool, seed: int | None, num_workers: int) -> None:
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}")
        self.batch_size, self.shuffle = batch_size, shuffle
        self.seed = int(torch.randint(2**62, (), device="cpu")) if seed is None else seed
        self.num_workers, self.epoch = num_workers, 0

    def _prepare(
        self, graph: Any, fanouts: Sequence[int], weights: Any, times: Any, latest: bool
    ) -> None:
        if isinstance(graph, Graph) and graph.is_bipartite:
            counts = {"source": graph.num_src, "target": graph.num_dst}
            graph = TypedGraph({_OF_TWO_SETS: graph}, counts).with_reversed([_OF_TWO_SETS])
            weights, times = (
                None if values is None else dict.fromkeys(graph.edge_kinds, values)
                for values in (weights, times)
            )
        if isinstance(graph, TypedGraph):
            self._typed = graph = graph.to("cpu")
            weights = _for_all_kinds(graph, weights, "weights", 1.0)
            times = _for_all_kinds(graph, times, "times", -numpy.inf)
            graph = graph.joined
        is_typed = self._typed is not None
        self._sampler = Sampler(
            graph, fanouts, weights, by_relation=is_typed, times=times, latest=latest
        )

    def __len__(self) -> int:
        return -(-self._count // self.batch_size)

    def __iter__(self) -> Iterator[Any]:
        seed, self.epoch = derived_seed(self.seed, self.epoch), self.epoch + 1
        order = numpy.arange(self._count)
        if self.shuffle:
            numpy.random.default_rng(seed).shuffle(order)
        jobs = (
            (torch.from_numpy(order[start : start + self.batch_size]), derived_seed(seed, start))
            for start in range(0, self._count, self.batch_size)
        )
        yield from self._ahead(jobs) if self.num_workers else starmap(self._batch, jobs)

    def _ahead(self, jobs: Iterator[tuple[Tensor, int]]) -> Iterator[Any]:
        waiting: deque[Future[Any]] = deque()
        with ThreadPoolExecutor(self.num_workers) as pool:
            for job in jobs:
                waiting.append(pool.submit(self._batch, *job))
                if len(waiting) > self.num_workers:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()

    def _batch(self, rows: Tensor, seed: int) -> Neighborhood | TypedNeighborhood:
        sample = self._sample(rows, seed)
        return sample if self._typed is None else TypedNeighborhood(self._typed, sample)

    @abstractmethod
    def _sample(self, rows: Tensor, seed: int) -> Neighborhood: ...


class NeighborLoader(_Loader):
    """Yields a `Neighborhood` for every `batch_size` of `seeds`, drawn anew in each pass.

    A `TypedGraph` gives a `TypedNeighborhood`. Its fanouts are for each kind of edge, and its
    `weights` and `times` are given by kind. A bipartite graph counts as one with the kinds
    "source" and "target" and edges both ways, whose seeds are by default targets.

    Args:
        seeds: node ids or a mask; by default all nodes. With kinds, `(kind, ids)` or a kind.
        fanouts: how many edges to draw into each node, without replacement, or -1 for all. As in
            PyG, the first is for the hop next to the seeds, which is the model's last layer.
        weights: [E]. Each draw is in proportion to them, and weight 0 is never drawn.
        times, seed_times: numbers or dates for the edges and the seeds. At every hop, a seed then
            reaches only edges up to its own time. Kinds of edge without times are always there.
        latest: takes the most recent edges instead of drawing.
        seed: with `loader.epoch`, which counts the passes, it fixes every draw. By default it
            comes from torch's generator.
        num_workers: threads that sample ahead. The batches do not depend on them.
    """

    def __init__(
        self,
        graph: Graph | TypedGraph,
        seeds: Any = None,
        fanouts: Sequence[int] = (15, 10),
        batch_size: int = 1024,
        shuffle: bool = False,
        *,
        weights: Any = None,
        times: Any = None,
        seed_times: Any = None,
        latest: bool = False,
        seed: int | None = None,
        num_workers: int = 0,
    ) -> None:
        super().__init__(batch_size, shuffle, seed, num_workers)
        _check_are_alike(times, seed_times)
        self._prepare(graph, fanouts, weights, times, latest)
        start, count = 0, self._sampler.num_nodes
        if self._typed is not None:
            kind, seeds = _with_kind(seeds, [*self._typed.num_nodes], graph, "target", "seeds")
            start, count = self._typed.starts[kind], self._typed.num_nodes[kind]
        ids = torch.arange(count, device="cpu") if seeds is None else seeds
        self._seeds = start + node_list(ids, count, "seeds")
        self._count = len(self._seeds)
        self._times = _own_times(times, seed_times, self._count, "seed")

    def _sample(self, rows: Tensor, seed: int) -> Neighborhood:
        times = None if self._times is None else self._times[rows.numpy()]
        return Neighborhood(self._sampler.blocks(self._seeds[rows], seed, times=times))


class LinkLoader(_Loader):
    """A `NeighborLoader` around `batch_size` of `pairs` [2, P] at a time; by default the edges.

    A batch is drawn as from a graph without any edge, either way, between its own pairs. By time,
    a pair sees only the edges that are earlier.

    Args:
        pairs: with kinds, `(kind of edge, pairs)` or a kind of edge.
        negatives: how many `non_edges` to add for each pair, from the same source and to the same
            kind. None is one of `pairs`, even if those are not edges of `graph`. By time, they are
            any other nodes, since the later edges must stay unknown.
        power: their `power`. GraphSAGE's unsupervised loss uses 0.75.
        pair_times: by default the `times` of the edges.
    """

    _partners: range | None = None

    def __init__(
        self,
        graph: Graph | TypedGraph,
        pairs: Any = None,
        fanouts: Sequence[int] = (15, 10),
        batch_size: int = 1024,
        shuffle: bool = False,
        *,
        negatives: int = 1,
        power: float = 0.0,
        weights: Any = None,
        times: Any = None,
        pair_times: Any = None,
        latest: bool = False,
        seed: int | None = None,
        num_workers: int = 0,
    ) -> None:
        super().__init__(batch_size, shuffle, seed, num_workers)
        _check_are_alike(times, pair_times)
        self._prepare(graph, fanouts, weights, times, latest)
        whole, self.negatives, self.power = self._sampler.graph, negatives, power
        if power and times is not None:
            raise ValueError("power would count later edges, so it does not go with times")
        if self._typed is None:
            self._pairs = whole if pairs is None else Graph(pairs, whole.num_nodes).to("cpu")
        else:
            kind, pairs = _with_kind(pairs, self._typed.edge_kinds, graph, _OF_TWO_SETS, "pairs")
            self._pairs = self._among_all(self._typed, kind, pairs)
            times = times.get(kind) if isinstance(times, Mapping) and pairs is None else times
        ends, self._count = self._pairs.endpoints().numpy(), self._pairs.num_edges
        self._listed = PairSet(ends) if negatives and pairs is not None else None
        pair_times = times if pair_times is None and pairs is None else pair_times
        self._times = _own_times(self._sampler.rows.times, pair_times, self._count, "pair")

    def _among_all(self, typed: TypedGraph, kind: Any, pairs: Any) -> Graph:
        """The pairs of one kind, by their ids in the joined graph."""
        first, second = (typed.starts[end] for end in kind[::2])
        counts = typed.num_nodes[kind[0]], typed.num_nodes[kind[2]]
        self._partners = range(second, second + counts[1])
        own = typed.edge_index_dict[kind] if pairs is None else Graph(pairs, counts).edge_index
        shifted = torch.stack([own[0] + first, own[1] + second]).cpu()
        return Graph(shifted, typed.joined.num_nodes)

    def _sample(self, rows: Tensor, seed: int) -> Neighborhood:
        edges = self._pairs.endpoints()[:, rows].long()
        is_taken = self._is_joined if self._times is None else _listed_in(edges)
        sources, graph = edges[0].repeat(self.negatives), self._sampler.graph
        others = draw_partners(graph, sources, is_taken, seed, self.power, self._partners)
        pairs = torch.cat([edges, others], dim=1)
        is_edge = torch.arange(pairs.shape[1], device="cpu") < len(rows)
        if self._times is None:
            seeds, positions = pairs.unique(return_inverse=True)
            blocks = self._sampler.blocks(seeds, seed, hidden=edges)
        else:
            positions = torch.arange(pairs.numel(), device="cpu").view(2, -1)
            just_before = numpy.nextafter(self._times[rows.numpy()], -numpy.inf)
            times = numpy.tile(just_before, 2 * (1 + self.negatives))
            blocks = self._sampler.blocks(pairs.flatten(), seed, times=times)
        return Neighborhood(blocks, positions, is_edge.to(torch.get_default_dtype()))

    def _is_joined(self, pairs: ndarray) -> ndarray:
        is_edge = are_joined(self._sampler.graph, pairs)
        return is_edge if self._listed is None else is_edge | self._listed.has(pairs)


def _listed_in(edges: Tensor) -> Any:
    return PairSet(edges.numpy()).has


def _with_kind(given: Any, kinds: Sequence[Any], graph: Any, usual: Any, name: str) -> Any:
    """The kind and the rest, from `(kind, rest)` or a kind. A bipartite graph has a `usual` one."""
    is_pair = isinstance(given, tuple) and len(given) == 2 and isinstance(given[0], str | tuple)
    kind, rest = given if is_pair else (given, None)
    if isinstance(kind, str | tuple) and kind in kinds:
        return kind, rest
    if isinstance(graph, Graph) and not isinstance(kind, str):
        return usual, given
    raise ValueError(f"{name} must be (kind, ids) or a kind, which is one of {[*kinds]}")


def _for_all_kinds(graph: TypedGraph, given: Any, name: str, usual: float) -> Any:
    """A value for each edge of the joined graph, from those of some kinds."""
    if given is None:
        return None
    if not isinstance(given, Mapping) or not set(given) <= set(graph.edge_kinds):
        raise ValueError(f"{name} must be a dict, with keys among {[*graph.edge_kinds]}")
    parts = []
    for kind, count in graph.num_edges.items():
        if kind in given and name == "weights":
            parts.append(checked_weights(given[kind], count).numpy())
        elif kind in given:
            parts.append(as_times(given[kind], count, f"edges {kind}"))
        elif (kind[2], kind[1].removeprefix("rev_"), kind[0]) in given and name == "times":
            raise ValueError(f"the edges {kind} need times too, as their opposites have them")
        else:
            parts.append(numpy.full(count, usual))
    return numpy.concatenate(parts)


def _check_are_alike(of_edges: Any, own: Any) -> None:
    given = [*(of_edges.values() if isinstance(of_edges, Mapping) else [of_edges]), own]
    are_dates = {
        not isinstance(t, Tensor) and numpy.asarray(t).dtype.kind == "M"
        for t in given
        if t is not None
    }
    if len(are_dates) > 1:
        raise ValueError("the times must all be dates, or all numbers")


def _own_times(of_edges: Any, given: Any, count: int, what: str) -> ndarray | None:
    if (of_edges is None) != (given is None):
        raise ValueError(f"sampling by time needs both times= and {what}_times=")
    return None if given is None else as_times(given, count, f"{what}s").copy()
