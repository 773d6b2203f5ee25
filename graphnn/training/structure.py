"""Whether the labels around a node say more about it than the features do."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from graphnn.data.graph_data import GraphData
from graphnn.data.splits import Split
from graphnn.data.task import Task
from graphnn.graph.pairing import both_ways, is_symmetric
from graphnn.ops import messages, propagate
from graphnn.runtime.memory import total_memory
from graphnn.training.objective import Objective

_HOPS = 4
_BYTES_PER_NODE = 4 * 64 * 8  # an IdNetwork's vectors, with their gradients, moments and copies
_LEAST_GAIN = 0.05  # over a blind guess
_LEAST_CHANCE = 0.01
_ONE_SIDED_95 = 1.645


class Hearsay(NamedTuple):
    """How well the training labels around the validation nodes predict them."""

    neighbours_agree: bool
    squared_error: float
    """Summed over the nodes."""
    loss: float


def hearsay(data: GraphData, objective: Objective, parts: Split) -> Hearsay | None:
    """None if it is no better than a blind guess, or if an `IdNetwork` would not fit in memory.

    It spreads the labels for a few hops, and weighs the hops by least squares. That takes a few
    milliseconds, where training a network to find out would take as long as all the others.
    """
    (train, val, _), graph, task, y = parts, data.graph, objective.task, objective.y
    if graph.num_dst * (_BYTES_PER_NODE + 16 * task.num_outputs) > total_memory(graph.device) / 4:
        return None
    graph = graph if is_symmetric(graph) else both_ways(graph)
    known, truth = _as_outputs(task, y[train]), _as_outputs(task, y[val])
    prior = known.nanmean(0).nan_to_num()
    heard = torch.zeros(graph.num_dst, task.num_outputs + 1)  # and how much was heard
    heard[train] = torch.cat([(known - prior).nan_to_num(), torch.ones(len(train), 1)], dim=1)
    hops = []
    for _ in range(_HOPS):
        heard = propagate(graph, messages.copy, "mean", src=heard.to(graph.device)).cpu()
        hops.append(heard[val, :-1] / heard[val, -1:].clamp(min=1e-9))
    evidence, is_labelled = torch.stack(hops, dim=2), ~truth.isnan()
    wanted = (truth - prior)[is_labelled]
    guesses = prior + evidence @ (torch.linalg.pinv(evidence[is_labelled]) @ wanted)
    error = float((guesses - truth).square().nansum())
    if error >= (1 - _LEAST_GAIN) * wanted.square().sum():
        return None
    if task.class_names:
        out = guesses.clamp(min=_LEAST_CHANCE).log()
    else:
        out = guesses.logit(_LEAST_CHANCE).where(torch.tensor(task.is_binary), guesses)
    loss = objective.total(out, val) / objective.count(val)
    return Hearsay(bool(evidence[is_labelled][:, 0] @ wanted > 0), error, float(loss))


def squared_errors(task: Task, predicted: Tensor, y: Tensor) -> Tensor:
    """[rows]: of the probabilities, and of the scaled measurements."""
    guesses = predicted if task.class_names else _as_outputs(task, predicted)
    return (guesses - _as_outputs(task, y)).square().nansum(1)


def is_clear_gain(gains: Tensor) -> bool:
    """Whether their mean is above 0 by more than chance."""
    return len(gains) > 1 and bool(gains.mean() > _ONE_SIDED_95 * gains.std() / len(gains) ** 0.5)


def _as_outputs(task: Task, y: Tensor) -> Tensor:
    if task.class_names:
        return one_hot(y, task.num_outputs).float()
    return task.scaled(y).float()
