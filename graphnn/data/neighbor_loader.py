"""Batches of sampled neighbourhoods, around nodes or around edges."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import starmap
from typing import Any, NamedTuple

import numpy
import torch
from torch import Tensor

from graphnn.data.links import PairSet, draw_partners
from graphnn.graph import Block, Graph
from graphnn.graph.sampling.edge_search import are_joined
from graphnn.graph.sampling.sampler import Sampler, derived_seed, node_list
from graphnn.graph.sampling.subgraph import Subgraph
from graphnn.runtime.transfers import sent


class Neighborhood(NamedTuple):
    """`model(x[nodes], blocks)` gives a row for each of `seeds`.

    Around edges, `pairs` [2, P] are positions in `seeds`, and `labels` [P] are 1 for an edge and
    0 for a non-edge.
    """

    blocks: list[Block]
    pairs: Tensor | None = None
    labels: Tensor | None = None

    @property
    def nodes(self) -> Tensor:
        return self.blocks[0].nodes

    @property
    def seeds(self) -> Tensor:
        return self.nodes[: self.blocks[-1].num_dst]

    def to(self, device: torch.device | str) -> "Neighborhood":
        """No GPU is waited for. `nodes` and `seeds` stay on the CPU."""
        pairs, labels = (part if part is None else sent(part, device) for part in self[1:])
        return Neighborhood([block.to(device) for block in self.blocks], pairs, labels)

    def subgraph(self) -> tuple[Graph, Tensor]:
        """One graph on `nodes`, for any model, and the ids of its edges in the whole graph.

        Each node keeps the edges drawn when it was first reached. The seeds come first.
        """
        graph = Subgraph.of(self.blocks)
        return graph, graph.block.edge_ids


class _Loader(ABC):
    def __init__(
        self, sampler: Sampler, count: int, batch_size: int, shuffle: bool, seed: int | None,
        num_workers: int,
    ) -> None:  # fmt: skip
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}")
        self._sampler, self._count, self.batch_size, self.shuffle = (
            sampler,
            count,
            batch_size,
            shuffle,
        )
        self.seed = int(torch.randint(2**62, (), device="cpu")) if seed is None else seed
        self.num_workers, self.epoch = num_workers, 0

    def __len__(self) -> int:
        return -(-self._count // self.batch_size)

    def __iter__(self) -> Iterator[Neighborhood]:
        seed, self.epoch = derived_seed(self.seed, self.epoch), self.epoch + 1
        order = numpy.arange(self._count)
        if self.shuffle:
            numpy.random.default_rng(seed).shuffle(order)
        jobs = (
            (torch.from_numpy(order[start : start + self.batch_size]), derived_seed(seed, start))
            for start in range(0, self._count, self.batch_size)
        )
        yield from self._ahead(jobs) if self.num_workers else starmap(self._sample, jobs)

    def _ahead(self, jobs: Iterator[tuple[Tensor, int]]) -> Iterator[Neighborhood]:
        waiting: deque[Future[Neighborhood]] = deque()
        with ThreadPoolExecutor(self.num_workers) as pool:
            for job in jobs:
                waiting.append(pool.submit(self._sample, *job))
                if len(waiting) > self.num_workers:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()

    @abstractmethod
    def _sample(self, rows: Tensor, seed: int) -> Neighborhood: ...


class NeighborLoader(_Loader):
    """Yields a `Neighborhood` for every `batch_size` of `seeds`, drawn anew in each pass.

    Args:
        seeds: node ids or a mask; by default all nodes.
        fanouts: how many edges to draw into each node, without replacement, or -1 for all. As in
            PyG, the first is for the hop next to the seeds, which is the model's last layer.
        weights: [E]. Each draw is in proportion to them, and weight 0 is never drawn.
        seed: with `loader.epoch`, which counts the passes, it fixes every draw. By default it
            comes from torch's generator.
        num_workers: threads that sample ahead. The batches do not depend on them.
    """

    def __init__(
        self, graph: Graph, seeds: Any = None, fanouts: Sequence[int] = (15, 10),
        batch_size: int = 1024, shuffle: bool = False,
        *, weights: Tensor | None = None, seed: int | None = None, num_workers: int = 0,
    ) -> None:  # fmt: skip
        sampler = Sampler(graph, fanouts, weights)
        nodes = torch.arange(graph.num_nodes) if seeds is None else seeds
        self._seeds = node_list(nodes, graph.num_nodes, "seeds")
        super().__init__(sampler, len(self._seeds), batch_size, shuffle, seed, num_workers)

    def _sample(self, rows: Tensor, seed: int) -> Neighborhood:
        return Neighborhood(self._sampler.blocks(self._seeds[rows], seed))


class LinkLoader(_Loader):
    """A `NeighborLoader` around `batch_size` of `pairs` [2, P] at a time; by default the edges.

    A batch is drawn as from a graph without any edge, either way, between its own pairs.

    Args:
        negatives: how many `non_edges` to add for each pair, from the same source. None is one
            of `pairs`, even if those are not edges of `graph`.
        power: their `power`. GraphSAGE's unsupervised loss uses 0.75.
    """

    def __init__(
        self, graph: Graph, pairs: Any = None, fanouts: Sequence[int] = (15, 10),
        batch_size: int = 1024, shuffle: bool = False, *, negatives: int = 1, power: float = 0.0,
        weights: Tensor | None = None, seed: int | None = None, num_workers: int = 0,
    ) -> None:  # fmt: skip
        sampler = Sampler(graph, fanouts, weights)
        listed = sampler.graph if pairs is None else Graph(pairs, graph.num_nodes)
        self._pairs, self.negatives, self.power = listed.to("cpu"), negatives, power
        ends = self._pairs.endpoints().numpy()
        self._listed = PairSet(ends) if negatives and pairs is not None else None
        super().__init__(sampler, listed.num_edges, batch_size, shuffle, seed, num_workers)

    def _sample(self, rows: Tensor, seed: int) -> Neighborhood:
        edges = pairs = self._pairs.endpoints()[:, rows].long()
        if self.negatives:
            sources = edges[0].repeat(self.negatives)
            others = draw_partners(self._sampler.graph, sources, self._is_joined, seed, self.power)
            pairs = torch.cat([edges, others], dim=1)
        seeds, positions = pairs.unique(return_inverse=True)
        labels = (torch.arange(pairs.shape[1], device="cpu") < len(rows)).to(
            torch.get_default_dtype()
        )
        return Neighborhood(self._sampler.blocks(seeds, seed, hidden=edges), positions, labels)

    def _is_joined(self, pairs: numpy.ndarray) -> numpy.ndarray:
        is_edge = are_joined(self._sampler.graph, pairs)
        return is_edge if self._listed is None else is_edge | self._listed.has(pairs)
