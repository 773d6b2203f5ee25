"""How links reach a model: as evidence about pairs, or as a graph whose nodes it embeds."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy
import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.functional import pad

from graphnn.data.inputs import NodeInputs
from graphnn.data.linking.evidence import Asked
from graphnn.data.linking.links import FOLDS, NO_FOLD, Links
from graphnn.graph import Graph
from graphnn.graph.pairing import both_ways
from graphnn.runtime.transfers import sent
from graphnn.training import workers
from graphnn.training.calling import Caller, Inputs
from graphnn.training.feeds import Feed, Step

_SCORED_PAIRS = 1 << 15  # at a time

Scorer = Callable[[int, Asked, Tensor | None], Tensor]
"""From a fold, pairs [Q, K] and any features [Q, F] of their own, to outputs [Q, K * outputs]."""


class LinkFeed(Feed):
    """A link without labels has a logit for its target, and then for each of its `negatives`."""

    negatives: int

    def __init__(self, caller: Caller, links: Links) -> None:
        super().__init__(caller)
        self.links = links

    def asked(self, rows: Tensor, seed: int) -> tuple[Asked, Tensor | None]:
        """With the links' own features."""
        if self.caller.task.ranks:
            return self.links.with_negatives(rows.numpy(), self.negatives, seed), None
        encoded = self.links.encoded
        return self.links.asked(rows.numpy()), None if encoded is None else encoded.rows(rows)

    def folds_of(self, rows: Tensor) -> Tensor:
        return torch.from_numpy(self.links.folds_of(self.links.asked(rows.numpy())))

    def outputs(self, rows: Tensor, is_shared: bool = False) -> Tensor:
        return self.scores(*self.asked(rows, 0))

    def scores(self, asked: Asked, own: Tensor | None = None, scorer: Scorer | None = None) -> Any:
        """[Q, K * outputs]. A known link is hidden from its own score, unless `scorer` is given."""
        count, each = asked.candidates.shape
        folds = self.links.folds_of(asked) if scorer is None else numpy.full(count, NO_FOLD)
        scorer, caller = scorer or self.scorer(), self.caller
        out = torch.empty(
            count, each * caller.task.num_outputs, dtype=caller.dtype, device=caller.device
        )
        for fold in numpy.unique(folds).tolist():
            for rows in torch.from_numpy(numpy.flatnonzero(folds == fold)).split(
                _SCORED_PAIRS // each + 1
            ):
                found = scorer(fold, asked.part(rows.numpy()), None if own is None else own[rows])
                out[sent(rows, out.device)] = found
        return out

    @abstractmethod
    def scorer(self) -> Scorer:
        """It holds for the model's present weights."""

    @abstractmethod
    def embeddings(self) -> Tensor:
        """[nodes, width]"""


class PairCaller(Caller):
    def __call__(self, inputs: Any, model: Module | None = None) -> Tensor:
        """[Q, K, F] -> [Q, K * outputs]"""
        count, each = inputs.shape[:2]
        out = self.task.checked(self._run(self.moved(inputs.flatten(0, 1)), model))
        return out.reshape(count, each * out.shape[1])

    def moved(self, inputs: Any) -> Any:
        return sent(inputs.to(self.dtype), self.device)

    def _call(self, model: Module, inputs: Any) -> Tensor:
        return model(inputs)


class PairEvidence(LinkFeed):
    """For a `LinkNetwork`. It has few weights, so some thousand links an epoch are enough."""

    caller: PairCaller
    negatives = 63

    @property
    def most_rows(self) -> int:  # type: ignore[override]
        return 8192 if self.caller.task.ranks else 65_536

    def batches(self, rows: Tensor, batch_size: int, seed: int) -> Sequence[Tensor]:
        """Each fold has its own evidence, so a batch keeps to one, and a large graph to a few."""
        folds = self.folds_of(rows)
        so_far = (folds - NO_FOLD).bincount().cumsum(0)
        last = NO_FOLD + torch.searchsorted(so_far, min(2 * self.most_rows, len(rows)))
        drawn = torch.cat([*super().batches(rows[folds <= last], batch_size, seed)])
        by_fold = drawn[self.folds_of(drawn).argsort(stable=True)]
        batches = by_fold.tensor_split(self.count_steps(len(rows), batch_size))
        return [batches[at] for at in numpy.random.default_rng(seed).permutation(len(batches))]

    def inputs(self, rows: Tensor, seed: int) -> Any:
        asked, own = self.asked(rows, seed)
        folds = self.links.folds_of(asked)
        groups = [numpy.flatnonzero(folds == fold) for fold in numpy.unique(folds)]
        parts = [
            self._evidence(int(folds[at[0]]), asked.part(at), None if own is None else own[at])
            for at in groups
        ]
        if len(parts) == 1:
            return parts[0]
        return torch.cat(parts)[torch.from_numpy(numpy.concatenate(groups).argsort())]

    def scorer(self) -> Scorer:
        return lambda *question: self.caller(self._evidence(*question))

    def embeddings(self) -> Tensor:
        return self.links.evidence().embeddings()[:-1]

    def _evidence(self, fold: int, asked: Asked, own: Tensor | None) -> Tensor:
        found = self.links.evidence(fold).about(asked)
        return found if own is None else torch.cat([found, own[:, None]], dim=2)


class EmbeddedPairs(NamedTuple):
    nodes: Inputs
    asked: Asked


class DotCaller(Caller):
    def __call__(self, inputs: Any, model: Module | None = None) -> Tensor:
        return self.dots(self.embedded(inputs.nodes, model), inputs.asked)

    def embedded(self, inputs: Inputs, model: Module | None = None) -> Tensor:
        """With a last row of zeros, for a new node."""
        out = self._run(self.moved(inputs), model)
        if out.dim() != 2 or len(out) != inputs.x.shape[0]:
            raise ValueError(f"for links, a model gives a vector per node, and not {[*out.shape]}")
        return pad(out, (0, 0, 0, 1))

    def dots(self, vectors: Tensor, asked: Asked) -> Tensor:
        sources, candidates = (sent(torch.from_numpy(ids), self.device) for ids in asked[:2])
        return (vectors[sources, None] * vectors[candidates]).sum(2)


class NodeEmbeddings(LinkFeed):
    """For any model of nodes. A pair's logit is the dot product of its two vectors."""

    caller: DotCaller
    negatives = 7

    def __init__(self, caller: DotCaller, links: Links) -> None:
        if links.times is not None or not caller.task.ranks or links.nodes.x is None:
            raise ValueError(
                "a model of nodes needs links with node features, and without times or labels; "
                "for_data takes any"
            )
        super().__init__(caller, links)

    def count_steps(self, rows: int, batch_size: int) -> int:
        return FOLDS

    def steps(self, rows: Tensor, batch_size: int, seed: int) -> Iterator[Step]:
        folds = self.folds_of(rows)
        for fold in numpy.random.default_rng(seed).permutation(folds.unique()).tolist():
            joint = rows[folds == fold]
            own = joint[workers.rank() :: workers.count()]
            yield Step(
                EmbeddedPairs(self._nodes(fold), self.asked(own, seed)[0]), slice(None), own, joint
            )

    def inputs(self, rows: Tensor, seed: int) -> Any:
        return EmbeddedPairs(self._nodes(NO_FOLD), self.asked(rows, seed)[0])

    def scorer(self) -> Scorer:
        embedded = cache(lambda fold: self.caller.embedded(self._nodes(fold)))
        return lambda fold, asked, own: self.caller.dots(embedded(fold), asked)

    def embeddings(self) -> Tensor:
        return self.caller.embedded(self._nodes(NO_FOLD))[:-1].cpu()

    @cached_property
    def _nodes(self) -> Callable[[int], Inputs]:
        caller, nodes = self.caller, self.links.nodes
        x = NodeInputs(caller.task, nodes, caller.takes_sparse_features, False).x
        return cache(partial(_without_fold, self.links, x))


def _without_fold(links: Links, x: Any, fold: int) -> Inputs:
    pairs = links.pairs[:, links.visible_rows(fold)]
    return Inputs(x, both_ways(Graph(pairs, links.nodes.graph.num_nodes)))
