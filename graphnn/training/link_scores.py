"""The loss and the scores of links that are predicted as such."""

import numpy
import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.functional import softplus

from graphnn.data.linking.links import Links
from graphnn.data.task import Task
from graphnn.training.objective import Objective
from graphnn.training.ranking import Partners, Ranker, ranking
from graphnn.training.scores import Scores

_HITS, _TOP = 50, 20
_RANKED_PAIRS, _FEWEST_RANKED = 10_000_000, 100  # beyond those pairs, a sample of the sources
_SEED = 1  # not that of the negatives by which the epoch was chosen


class Contrast(Objective):
    """For logits [links, 1 + negatives]: a softmax that ranks, and a balanced yes or no."""

    def total(self, out: Tensor, rows: Tensor) -> Tensor:
        is_link, are_none = softplus(-out[:, 0]), softplus(out[:, 1:]).mean(1)
        return (out.logsumexp(1) - out[:, 0] + is_link + are_none).sum()


def link_scores(model: Module, task: Task, links: Links, rows: Tensor) -> dict[str, Scores]:
    """Against one negative for each link, and against all of a source's candidates."""
    if not len(rows):
        return {}
    with ranking(model, task, links) as ranker:
        return {task.target_names[0]: _against_one(ranker, rows) | _against_all(ranker, rows)}


def _against_one(ranker: Ranker, rows: Tensor) -> Scores:
    from sklearn.metrics import average_precision_score, roc_auc_score

    asked = ranker.links.with_negatives(rows.numpy(), 1, _SEED)
    asked = asked.part(asked.candidates[:, 0] != asked.candidates[:, 1])
    if not len(asked.sources):
        return dict.fromkeys(("roc_auc", "pr_auc", f"hits@{_HITS}"), numpy.nan)
    real, false = ranker.outputs(asked).double().numpy().T
    truth, guess = numpy.repeat([1, 0], len(real)), numpy.append(real, false)
    hits = (real > numpy.sort(false)[-_HITS]).mean() if len(false) >= _HITS else numpy.nan
    return {
        "roc_auc": float(roc_auc_score(truth, guess)),
        "pr_auc": float(average_precision_score(truth, guess)),
        f"hits@{_HITS}": float(hits),
    }


def _against_all(ranker: Ranker, rows: Tensor) -> Scores:
    """The means over the sources, whose other links are no rivals; by time, over the links."""
    links, ids = ranker.links, rows.numpy()
    most = max(_RANKED_PAIRS // len(links.targets.nodes), _FEWEST_RANKED)
    shuffled, found = numpy.random.default_rng(0).permutation, list[list[float]]()
    if links.times is None:
        wanted, every = Partners(links, ids), Partners(links)
        sources = shuffled(wanted.sources)[:most]
        for part, logits in ranker.against_all(sources, None):
            is_wanted = wanted.of(sources[part])
            logits[every.of(sources[part]) & ~is_wanted] = -torch.inf
            found += map(_of_one_source, logits, is_wanted)
    else:
        asked = links.asked(shuffled(ids)[:most])
        for part, logits in ranker.against_all(asked.sources, asked.times):
            found += map(
                _of_one_source,
                logits,
                torch.from_numpy(asked.candidates[part] == links.targets.nodes),
            )
    names = f"recall@{_TOP}", f"ndcg@{_TOP}", "mrr"
    return dict(zip(names, numpy.mean(found, axis=0).tolist(), strict=True))


def _of_one_source(logits: Tensor, is_wanted: Tensor) -> list[float]:
    """Among equal scores, a wanted target stands in the middle."""
    values, wanted = logits.numpy(), is_wanted.numpy()
    own, rivals = -numpy.sort(-values[wanted]), numpy.sort(values[~wanted])
    below = (rivals.searchsorted(own) + rivals.searchsorted(own, side="right")) / 2
    ideal = numpy.arange(1, len(own) + 1)
    ranks = len(rivals) - below + ideal

    def gain(places: numpy.ndarray) -> float:
        return (1 / numpy.log2(1 + places[places <= _TOP])).sum()

    return [(ranks <= _TOP).mean(), gain(ranks) / gain(ideal), 1 / ranks[0]]
