"""The outputs of a model, or of each member of a committee, for data that is ready for it."""

import warnings

import torch
from torch import Tensor
from torch.nn import Module

from graphnn.data.known_nodes import is_among_strangers
from graphnn.data.task import Data, Task
from graphnn.models.committees import Choice, Ensemble
from graphnn.models.node_network import IdNetwork
from graphnn.runtime.evaluation import keeping_modes
from graphnn.training.planning import feed_for


def raw_outputs(model: Module, task: Task, data: Data, rows: Tensor, is_shared: bool) -> Tensor:
    """[rows, outputs] on the CPU: logits and scaled measurements, of a single network."""
    with keeping_modes(model), torch.no_grad():
        return feed_for(model.eval(), task, data).outputs(rows, is_shared).cpu()


def by_member(
    model: Module, task: Task, data: Data, rows: Tensor, is_shared: bool = False
) -> Tensor:
    """[members of any `Ensemble`, rows, outputs], for data that has been conformed to `task`."""
    if isinstance(model, Ensemble):
        return torch.cat([by_member(each, task, data, rows, is_shared) for each in model.members])
    if not isinstance(model, Choice):
        return task.decoded(raw_outputs(model, task, data, rows, is_shared))[None]
    if (shared := model.in_use()) != [(model.best, 1.0)]:
        parts = [share * raw_outputs(each, task, data, rows, is_shared) for each, share in shared]
        return task.decoded(torch.stack(parts).sum(0))[None]
    found = by_member(model.best, task, data, rows, is_shared)
    if isinstance(model.best, IdNetwork):
        is_new = is_among_strangers(task.known_nodes.positions_in(data) >= 0, data)[rows]  # type: ignore[arg-type, union-attr]
        if is_new.any():
            warnings.warn(
                f"{int(is_new.sum())} node(s) are new, as are most of their neighbours, so "
                "they are predicted from their features, which did worse on validation",
                stacklevel=2,
            )
            others = model.members[int(model.best.fallback)]
            found[:, is_new] = by_member(others, task, data, rows[is_new], is_shared)
    return found


def leading(model: Module) -> list[Module]:
    """For each member of an `Ensemble`, or else for the model: its chief network on the graph."""
    if isinstance(model, Ensemble):
        return [network for member in model.members for network in leading(member)]
    return leading(model.best) if isinstance(model, Choice) else [model]


def on_graphs(model: Module) -> list[tuple[Module, float]]:
    """The networks in use that take the graph, with shares that add up to 1."""
    if isinstance(model, Ensemble):
        members = [(member, 1 / len(model.members)) for member in model.members]
    elif isinstance(model, Choice):
        members = model.on_graph()
    else:
        return [(model, 1.0)]
    return [(each, own * share) for member, share in members for each, own in on_graphs(member)]
