"""What a lifted layer remembers between calls. None of it can change a result."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from torch.nn import Module

from graphnn.graph.by_value import Known
from graphnn.ops.tracing.refusals import CALLS_PER_ROUND

_KEPT_CALLS = 2  # so that training and validation can take turns


class Memory:
    """A copy or a pickle of it is empty."""

    def __init__(self) -> None:
        self.is_in_forward = False
        self.working: set[Hashable] = set()  # the kinds of call that have run lazily
        self._graphs: list[list[Known]] = [[]]  # those of each of the last calls
        self._refusals: dict[Hashable, tuple[str, int]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Memory, ()

    @contextmanager
    def during_call(self) -> Iterator[None]:
        self._graphs, self.is_in_forward = [*self._graphs, []], True
        try:
            yield
        finally:
            self._graphs, self.is_in_forward = self._graphs[-_KEPT_CALLS:], False

    def hold(self, known: Known) -> None:
        """Keep a graph, so that the next calls can find it sorted."""
        if self.is_in_forward:
            self._graphs[-1].append(known)
        else:
            self._graphs = [*self._graphs, [known]][-_KEPT_CALLS:]

    def refuse(self, kind: Hashable, why: str) -> None:
        self.working.discard(kind)
        self._refusals[kind] = why, CALLS_PER_ROUND

    def refusal(self, kind: Hashable) -> str:
        """Why this call should not try to run lazily, if it should not."""
        why, calls_left = self._refusals.pop(kind, ("", 0))
        if calls_left:
            self._refusals[kind] = why, calls_left - 1
        return why


def memory_of(layer: Module) -> Memory:
    attributes = vars(layer)
    return attributes.get("_graphnn") or attributes.setdefault("_graphnn", Memory())
