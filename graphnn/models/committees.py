"""Several models that act as one. `graphnn.fit` trains each member in turn."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, ModuleList

from graphnn.models.base import Model
from graphnn.models.descriptor_network import OnDescriptors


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
    """The member that did best on the validation data; until then, the first.

    With `blends`, it is the weighted mean of the members' outputs that did best. Called directly,
    it leaves out the members on descriptors, which only `graphnn.predict` can feed.
    """

    blends = False
    _chosen = 0
    _shares: tuple[float, ...] = ()  # of each member, if several count

    def __init__(self, members: Iterable[Module], blends: bool = False) -> None:
        super().__init__(members)
        self.blends, self.arguments = blends, (self.arguments[0], {"blends": blends})
        if blends and any(isinstance(member, Committee) for member in self.members):
            raise ValueError("a Choice blends single models; put it inside the Ensemble")

    @property
    def best(self) -> Module:
        """In a blend, the network on the graph that has the largest share."""
        return self.members[self._chosen]

    def in_use(self) -> list[tuple[Module, float]]:
        """Each member that counts, with its share."""
        shared = [pair for pair in zip(self.members, self._shares, strict=False) if pair[1]]
        return shared or [(self.best, 1.0)]

    def on_graph(self) -> list[tuple[Module, float]]:
        """Those that take the graph, with shares that add up to 1 again."""
        found = [pair for pair in self.in_use() if not isinstance(pair[0], OnDescriptors)]
        total = sum(share for _, share in found)
        return [(member, share / total) for member, share in found] or [(self.best, 1.0)]

    def choose(self, position: int) -> None:
        self._chosen, self._shares = range(len(self.members))[position], ()

    def blend(self, shares: Sequence[float]) -> None:
        """Give each member its share."""
        if len(shares) != len(self.members) or min(shares) < 0 or abs(sum(shares) - 1) > 1e-2:
            raise ValueError(f"{len(self.members)} members need as many shares that add up to 1")
        takes_graph = [not isinstance(member, OnDescriptors) for member in self.members]
        self._chosen = max(range(len(shares)), key=lambda at: (takes_graph[at], shares[at]))
        self._shares = tuple(shares)

    def get_extra_state(self) -> Tensor:
        if not self.blends:
            return torch.tensor(self._chosen)
        only_best = [float(at == self._chosen) for at in range(len(self.members))]
        return torch.tensor(self._shares or only_best, dtype=torch.float64)

    def set_extra_state(self, state: Tensor) -> None:
        if state.dim():
            self.blend(state.tolist())
        else:
            self.choose(int(state))

    def forward(self, x: Any, edge_index: Any = None, *args: Any, **kwargs: Any) -> Tensor:
        given = x, *(() if edge_index is None else (edge_index,)), *args
        (member, share), *others = self.on_graph()
        out = member(*given, **kwargs)
        return (
            sum((w * each(*given, **kwargs) for each, w in others), share * out) if others else out
        )
