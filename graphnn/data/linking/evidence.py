"""What some known links say about other pairs of nodes, as numbers for a network."""

from functools import cached_property
from typing import NamedTuple

import numpy
import torch
from numpy import ndarray
from torch import Tensor

from graphnn.data.linking import vectors
from graphnn.graph import Graph
from graphnn.graph.csr import sort_by_row
from graphnn.ops import map_edges, messages
from graphnn.runtime.interrupts import import_whole

_FOLLOWED_LINKS = {False: 1024, True: 24}  # of a node, without and with times
_BANDS = 8  # of the links' vectors
_RECENT = (1, 2, 4, 16)  # the ages of these latest links show how busy a node is
_LOGGED_FROM = (1.0, 0.3, 0.1, 0.01, 1.0, 0.03, 0.001, 0.001)  # for each count of paths
_PRIOR_LABELS = 2  # so many average ones join a node's own


class Asked(NamedTuple):
    """Each of `sources` [Q] with each of its `candidates` [Q, K], at any of its `times` [Q]."""

    sources: ndarray
    candidates: ndarray
    times: ndarray | None = None

    def part(self, rows: ndarray | slice) -> "Asked":
        times = None if self.times is None else self.times[rows]
        return Asked(self.sources[rows], self.candidates[rows], times)


class Evidence:
    """Of the links `pairs` [2, L]. If they have `times`, a pair sees those before its own.

    Args:
        way: "directed", "undirected" or "bipartite".
        labels: [L, T], scaled to a mean of 0, which also stands for a missing one.
        features: [nodes, F], from `vectors.from_features`.
        time_unit: ages count in so much time.
    """

    def __init__(
        self,
        pairs: ndarray,
        num_nodes: int,
        way: str,
        times: ndarray | None = None,
        labels: ndarray | None = None,
        features: Tensor | None = None,
        time_unit: float = 1.0,
    ) -> None:
        self.pairs, self.num_nodes, self.way, self.unit = pairs, num_nodes, way, time_unit
        self.features, self._spare_marks = features, list[Tensor]()
        order = numpy.arange(pairs.shape[1]) if times is None else times.argsort(kind="stable")
        both_ends = torch.from_numpy(pairs[:, order].T.reshape(-1).astype(numpy.int32))
        edges = torch.stack([both_ends.view(-1, 2).flip(1).flatten(), both_ends])
        self.starts, self.others, places = sort_by_row(edges, 1, num_nodes)
        self.is_sent, links = (1 - places % 2).to(torch.uint8), order[places.numpy() // 2]
        self.times = None if times is None else torch.from_numpy(times[links])
        running = [self.is_sent.numpy()[:, None]] + ([] if labels is None else [labels[links]])
        sums = numpy.concatenate(running, axis=1, dtype=numpy.float64).cumsum(0)
        self._sums = numpy.pad(sums, ((1, 0), (0, 0)))

    def about(self, asked: Asked) -> Tensor:
        """[Q, K, F]. Between undirected nodes without times, it is the same either way round."""
        counts, ends = self._count_paths(asked)
        is_symmetric = self.way == "undirected"
        paths = torch.cat([counts[..., :4], counts[..., 8:]], dim=2)
        paths = paths.div_(torch.tensor(_LOGGED_FROM, device="cpu")).log1p_().div_(3)
        source = self._of_nodes(asked.sources[:, None], ends[:, :1], asked.times)
        target = self._of_nodes(asked.candidates, ends[:, 1:], asked.times)
        if is_symmetric:
            blocks = [paths[..., :-1], (source + target) / 2, (source - target).abs()]
        else:
            blocks = [paths, source.expand_as(target), target]
        if asked.times is None:
            blocks += self._likenesses(asked)
        else:
            blocks += self._history(counts, ends[:, :1], asked.times)
            if self.features is not None:
                blocks.append(_dots(self._graph(asked), self.features[:, None], asked))
        return torch.cat(blocks, dim=2)

    def embeddings(self) -> Tensor:
        """[nodes, width]: dot products of the first `RANK` numbers rebuild the links."""
        own = self._from_links[0].flatten(1)
        return own if self.features is None else torch.cat([own, self._spread[:, -1]], dim=1)

    def _count_paths(self, asked: Asked) -> tuple[Tensor, ndarray]:
        kernels, (count, each) = import_whole("graphnn.data.linking.cpu"), asked.candidates.shape
        tasks = min(torch.get_num_threads(), max(count, 1))
        counts = torch.empty(count, each, kernels.COUNTS, dtype=torch.float32, device="cpu")
        ends = numpy.empty((count, 1 + each), numpy.int64)
        size = tasks * self.num_nodes * kernels.MARKS
        marks = self._spare_marks.pop() if self._spare_marks else counts.new_zeros(0)
        marks = marks if len(marks) >= size else marks.new_zeros(size)
        times = numpy.zeros(count) if asked.times is None else asked.times
        sources, candidates = (
            torch.from_numpy(numpy.ascontiguousarray(ids, numpy.int64)) for ids in asked[:2]
        )
        kernels.count_paths(
            (),
            tasks,
            tasks,
            sources,
            torch.from_numpy(numpy.nextafter(times, -numpy.inf)),
            count,
            candidates,
            each,
            self.starts,
            self.others,
            self.times,
            self.is_sent,
            _FOLLOWED_LINKS[self.times is not None],
            marks,
            self.num_nodes,
            counts,
            torch.from_numpy(ends),
        )
        self._spare_marks.append(marks)
        return counts, ends

    def _of_nodes(self, nodes: ndarray, ends: ndarray, times: ndarray | None) -> Tensor:
        """[Q, K, F]: their degrees, their links' mean labels, and the ages of their latest."""
        starts = self.starts.numpy()[nodes]
        degrees = (ends - starts).astype(numpy.float32)
        blocks = [numpy.log1p(degrees) / 2, 1 / (1 + degrees)]
        if self.way == "directed" or self._sums.shape[1] > 1:
            sent, *totals = numpy.moveaxis(self._sums[ends] - self._sums[starts], 2, 0)
            blocks += [total / (degrees + _PRIOR_LABELS) for total in totals]
            if self.way == "directed":
                blocks += [numpy.log1p(sent) / 2, numpy.log1p(degrees - sent) / 2]
        if times is not None:
            blocks += [self._recency(ends - back, degrees >= back, times) for back in _RECENT]
        return torch.from_numpy(numpy.stack(blocks, axis=2, dtype=numpy.float32))

    def _history(self, counts: Tensor, ends: ndarray, times: ndarray) -> list[Tensor]:
        """How often and how lately the source has linked to the candidate, and the other way."""
        often, backs = counts[..., 4:6], counts[..., 6:8]
        lately = [
            torch.from_numpy(self._recency(ends - back, back > 0, times)).float()
            for back in backs.long().numpy().transpose(2, 0, 1)
        ]
        return [often.log1p(), torch.stack(lately, dim=2), backs.rsqrt().where(backs > 0, 0)]

    def _recency(self, links: ndarray, exist: ndarray, times: ndarray) -> ndarray:
        """It falls with the logarithm of a link's age, to 0 for a very old one or for none."""
        if not exist.any():
            return numpy.zeros(exist.shape, numpy.float32)
        ages = (times[:, None] - self.times.numpy().take(links, mode="clip")) / self.unit  # type: ignore[union-attr]
        return (3 - numpy.log1p(numpy.where(exist, ages, numpy.inf)) / 5).clip(0)

    def _likenesses(self, asked: Asked) -> list[Tensor]:
        """The vectors' products and cosines, up to each of several ranks."""
        graph, (own, signed, lengths) = self._graph(asked), self._from_links
        products = _dots(graph, signed, asked, own).cumsum(2)
        sources, candidates = (torch.from_numpy(ids) for ids in asked[:2])
        cosines = products / (lengths[sources, None] * lengths[candidates] + 1e-8)
        blocks = [cosines, products.mul_(1000).asinh_().div_(3)]
        if self.features is not None:
            spread = self._spread
            blocks.append(_dots(graph, spread, asked))
            blocks.append(_dots(graph, self._crossed, asked, spread[:, :2]).sum(2, keepdim=True))
        return blocks

    def _graph(self, asked: Asked) -> Graph:
        sources = asked.sources.repeat(asked.candidates.shape[1])
        return Graph(numpy.stack([sources, asked.candidates.ravel()]), self.num_nodes)

    @cached_property
    def _from_links(self) -> tuple[Tensor, Tensor, Tensor]:
        """The vectors in bands, the same with their signs, and their lengths up to each band."""
        found, signs = vectors.from_links(self.pairs, self.num_nodes, self.way == "bipartite")
        signed = found if (signs > 0).all() else found * signs
        own, signed = (each.unflatten(1, (_BANDS, -1)) for each in (found, signed))
        return own, signed, own.square().sum(2).cumsum(1).sqrt()

    @cached_property
    def _spread(self) -> Tensor:
        return vectors.spread(self.features, self.pairs)  # type: ignore[arg-type]

    @cached_property
    def _crossed(self) -> Tensor:
        return self._spread[:, :2].flip(1)


def _dots(graph: Graph, rows: Tensor, asked: Asked, others: Tensor | None = None) -> Tensor:
    """[Q, K, heads], for [nodes, heads, width] at the sources, and `others` at the candidates."""
    found = map_edges(graph, messages.dot, src=rows, dst=rows if others is None else others)
    return found.view(*asked.candidates.shape, rows.shape[1])
