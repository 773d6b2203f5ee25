"""Scores of pairs of nodes, and each node's best partners."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy
import torch
from numpy import ndarray
from torch import Tensor
from torch.nn import Module

from graphnn.data.conforming import conformed
from graphnn.data.linking.evidence import Asked
from graphnn.data.linking.links import Links
from graphnn.data.linking.pairs import asked_about, nodes_named
from graphnn.data.readers.link_files import read_links
from graphnn.data.task import Task, task_of
from graphnn.graph import Graph
from graphnn.runtime.evaluation import keeping_modes
from graphnn.training.outputs import in_use
from graphnn.training.placement import Device, visiting
from graphnn.training.planning import feed_for
from graphnn.training.probabilities import calibrated

if TYPE_CHECKING:
    import pandas

_RANKED_PAIRS = 1 << 18  # at a time


class Ranker:
    """The mean outputs of a model's networks, for `links` that have been conformed to `task`."""

    def __init__(self, model: Module, task: Task, links: Links) -> None:
        self.links, shares = links, in_use(model).items()
        self._feeds: list[Any] = [(feed_for(each, task, links), w) for each, w in shares]
        self._scorers = [feed.scorer() for feed, _ in self._feeds]

    def outputs(self, asked: Asked, own: Tensor | None = None) -> Tensor:
        """[Q, K * outputs] on the CPU. A known link is hidden from its own."""
        return sum(share * feed.scores(asked, own).cpu() for feed, share in self._feeds)  # type: ignore[return-value]

    def embeddings(self) -> Tensor:
        return self._feeds[0][0].embeddings()

    def against_all(
        self, sources: ndarray, times: ndarray | None
    ) -> Iterator[tuple[slice, Tensor]]:
        """For a few sources at a time, the logits [sources, targets]. A source's own is -inf."""
        pool = self.links.targets.nodes
        step = _RANKED_PAIRS // len(pool) + 1
        for rows in (slice(at, at + step) for at in range(0, len(sources), step)):
            candidates = numpy.tile(pool, (len(sources[rows]), 1))
            asked = Asked(sources[rows], candidates, None if times is None else times[rows])
            scored = zip(self._feeds, self._scorers, strict=True)
            logits: Any = sum(w * feed.scores(asked, None, s).cpu() for (feed, w), s in scored)
            yield (
                rows,
                logits.masked_fill_(
                    torch.from_numpy(candidates == asked.sources[:, None]), -torch.inf
                ),
            )


class Partners:
    """For each source, the targets of some `rows` of `links`."""

    def __init__(self, links: Links, rows: Any = slice(None)) -> None:
        pairs = links.pairs[:, rows]
        if links.way == "undirected":
            pairs = numpy.concatenate([pairs, pairs[::-1]], axis=1)
        self._width, count = len(links.targets.nodes), links.nodes.graph.num_nodes + 1
        edges = numpy.stack([links.targets.nodes.searchsorted(pairs[1]), pairs[0]])
        self._matrix = Graph(edges, (self._width, count)).to_scipy().T.tocsr()

    @property
    def sources(self) -> ndarray:
        return numpy.flatnonzero(numpy.diff(self._matrix.indptr))

    def of(self, sources: ndarray) -> Tensor:
        """bool [sources, targets]"""
        return torch.from_numpy(self._matrix[sources].toarray() != 0)


@contextmanager
def ranking(model: Module, task: Task, links: Links) -> Iterator[Ranker]:
    with keeping_modes(model), torch.no_grad():
        yield Ranker(model.eval(), task, links)


def links_for(model: Module, inputs: Any, **options: Any) -> Links:
    """`inputs` as `model` reads them."""
    task = task_of(model)
    if task.level != Links.level:
        raise TypeError("the model was not fitted to links; see graphnn.data.read_links")
    if isinstance(inputs, Links) and options:
        raise TypeError(f"{sorted(options)} are options for a file or a DataFrame")
    links = inputs if isinstance(inputs, Links) else read_links(inputs, like=model, **options)
    return conformed(links, task)


def pair_scores(model: Module, links: Links, pairs: Any) -> Tensor:
    """[pairs] for links as such, or else [pairs, outputs]. With None, for the rows of `links`."""
    task = task_of(model)
    asked, own = asked_about(links, pairs)
    with ranking(model, task, links) as ranker:
        found = calibrated(task, task.decoded(ranker.outputs(asked, own)))
    return found[:, 0] if task.ranks else found


def recommend(
    model: Module,
    links: Any,
    k: int = 10,
    *,
    sources: Any = None,
    device: Device = None,
    precision: str | None = None,
    **options: Any,
) -> "pandas.DataFrame":
    """Each source's `k` best targets among all, as rows of `source`, `target` and `score`.

    They are in the file's ids, with each source's best first. Its known links are left out. With
    times, they are for the moment after the last link. The memory does not grow with the pairs.

    Args:
        links: `Links`, or what `read_links` takes with these `options`.
        sources: ids; by default all.
    """
    import pandas

    links, task = links_for(model, links, **options), task_of(model)
    if not (isinstance(k, int) and k >= 1):
        raise ValueError(f"k must be a whole number of at least 1, not {k!r}")
    if task.num_outputs > 1 or links.encoded is not None:
        raise ValueError("recommend needs one score that depends on the two nodes alone")
    names = links.sources.ids
    if sources is not None:
        names = pandas.Index([sources] if numpy.ndim(sources) == 0 else [*sources])
    nodes = links.sources.nodes if sources is None else nodes_named(links, links.sources, names)
    times = None if links.times is None else numpy.full(len(nodes), links.next_moment)
    known, k = Partners(links), min(k, len(links.targets.nodes))
    logits = torch.empty(len(nodes), k, dtype=torch.float64, device="cpu")
    targets = torch.empty(len(nodes), k, dtype=torch.int64, device="cpu")
    with visiting(model, device, precision), ranking(model, task, links) as ranker:
        for rows, found in ranker.against_all(nodes, times):
            logits[rows], targets[rows] = found.masked_fill_(
                known.of(nodes[rows]), -torch.inf
            ).topk(k)
    is_new = (logits > -torch.inf).flatten().numpy()
    scores = calibrated(task, task.decoded(logits.view(-1, 1)))[:, 0].numpy()
    ends = {"source": names.repeat(k), "target": links.targets.ids[targets.flatten().numpy()]}
    return pandas.DataFrame(ends | {"score": scores})[is_new].reset_index(drop=True)
