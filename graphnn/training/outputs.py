"""The outputs of a model, or of each member of a committee, for data that is ready for it."""

import warnings
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor
from torch.nn import Module

from graphnn.data.known_nodes import is_among_strangers
from graphnn.data.task import Data, Task
from graphnn.models.committees import Choice, Ensemble
from graphnn.models.node_network import IdNetwork
from graphnn.runtime.evaluation import keeping_modes
from graphnn.training.planning import feed_for


@dataclass
class Outputs:
    """For some `rows` of data that has been conformed to `task`. Each network runs once.

    If it `is_shared`, every process does a part.
    """

    task: Task
    data: Data
    rows: Tensor
    is_shared: bool = False
    _found: dict[Module, Tensor] = field(default_factory=dict, init=False)

    def raw(self, network: Module) -> Tensor:
        """[rows, outputs] on the CPU: logits and scaled measurements, of a single network."""
        if network not in self._found:
            with keeping_modes(network), torch.no_grad():
                feed = feed_for(network.eval(), self.task, self.data)
                self._found[network] = feed.outputs(self.rows, self.is_shared).cpu()
        return self._found[network]

    def mean(self, model: Module) -> Tensor:
        """[rows, outputs]: probabilities, and measurements in their units."""
        return self.by_member(model).mean(0)

    def by_member(self, model: Module) -> Tensor:
        """The same, as [members of any `Ensemble`, rows, outputs]."""
        if isinstance(model, Ensemble):
            return torch.cat([*map(self.by_member, model.members)])
        if not isinstance(model, Choice):
            return self.task.decoded(self.raw(model))[None]
        if (shared := model.in_use()) != [(model.best, 1.0)]:
            return self.task.decoded(sum(share * self.raw(each) for each, share in shared))[None]  # type: ignore[arg-type]
        found = self.by_member(model.best)
        if isinstance(model.best, IdNetwork):
            is_known = self.task.known_nodes.positions_in(self.data) >= 0  # type: ignore[arg-type, union-attr]
            is_new = is_among_strangers(is_known, self.data)[self.rows]  # type: ignore[arg-type]
            if is_new.any():
                warnings.warn(
                    f"{int(is_new.sum())} node(s) are new, as are most of their neighbours, so "
                    "they are predicted from their features, which did worse on validation",
                    stacklevel=2,
                )
                others = model.members[int(model.best.fallback)]
                found[:, is_new] = replace(self, rows=self.rows[is_new]).by_member(others)
        return found


def leading(model: Module) -> list[Module]:
    """For each member of an `Ensemble`, or else for the model: its chief network on the graph."""
    if isinstance(model, Ensemble):
        return [network for member in model.members for network in leading(member)]
    return leading(model.best) if isinstance(model, Choice) else [model]


def in_use(model: Module) -> dict[Module, float]:
    """The networks that count, with shares that add up to 1."""
    if isinstance(model, Ensemble):
        members = [(member, 1 / len(model.members)) for member in model.members]
    elif isinstance(model, Choice):
        members = model.in_use()
    else:
        return {model: 1.0}
    return {each: own * share for member, share in members for each, own in in_use(member).items()}
