"""Several models that act as one. `graphnn.fit` trains each member in turn."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, ModuleList

from graphnn.models.base import Model


class Committee(Model):
    def __init__(self, members: Iterable[Module]) -> None:
        super().__init__()
        self.members = ModuleList(members)
        self.arguments = ([*self.members],), {}
        if not self.members or len(set(self.members)) < len(self.members):
            raise ValueError(f"{type(self).__name__} needs one or more separate models")


class Ensemble(Committee):
    """The mean of the members' outputs. `graphnn.predict` also gives their spread."""

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        return torch.stack([member(*args, **kwargs) for member in self.members]).mean(0)


class Choice(Committee):
    """The member that did best on the validation data; until then, the first."""

    _chosen = 0

    @property
    def best(self) -> Module:
        return self.members[self._chosen]

    def choose(self, position: int) -> None:
        self._chosen = range(len(self.members))[position]

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self._chosen)

    def set_extra_state(self, state: Tensor) -> None:
        self.choose(int(state))

    def forward(self, x: Any, edge_index: Any = None, *args: Any, **kwargs: Any) -> Tensor:
        return self.best(x, *(() if edge_index is None else (edge_index,)), *args, **kwargs)
