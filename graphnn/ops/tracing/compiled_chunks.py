"""Chunks inside `torch.compile`, as two operators that it does not look into."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C import DispatchKey, _SetExcludeDispatchKeyGuard

from graphnn.graph import Graph
from graphnn.kernels.operator import Gradients, Operator, Saved
from graphnn.ops.tracing.chunks import Job


class _Entry(NamedTuple):
    job: Job
    numbers: dict[int, Any]  # the values that are not tensors, by position
    row: tuple[int, ...]
    dtype: torch.dtype

    def values(self, tensors: Sequence[Tensor]) -> list[Any]:
        remaining, places = iter(tensors), range(len(self.job.sides))
        return [self.numbers[at] if at in self.numbers else next(remaining) for at in places]


_ENTRIES: list[_Entry] = []
"""An operator names its job by a position here, so the graph is good in this process only."""


def in_chunks(job: Job, graph: Graph, values: Sequence[Any]) -> Tensor:
    whole = job.run(graph, values)  # for its layout alone, so it is dead code too
    numbers = {at: x for at, x in enumerate(values) if not isinstance(x, Tensor)}
    _ENTRIES.append(_Entry(job, numbers, whole.shape[1:], whole.dtype))
    return _forward(graph, len(_ENTRIES) - 1, *(x for x in values if isinstance(x, Tensor)))


class _Forward(Operator):
    name = "chunks"
    schema = "int entry, Tensor[] tensors) -> Tensor"

    def to_schema(self, arguments: Sequence[Any]) -> Sequence[Any]:
        return arguments[0], [*arguments[1:]]

    def from_schema(self, recorded: Sequence[Any]) -> Sequence[Any]:
        return recorded[0], *recorded[1]

    def fake(self, graph: Graph, *arguments: Any) -> Tensor:
        entry = _ENTRIES[arguments[0]]
        return torch.empty((graph.num_dst, *entry.row), dtype=entry.dtype, device=graph.device)

    def forward(self, graph: Graph, *arguments: Any) -> Tensor:
        entry = _ENTRIES[arguments[0]]
        return entry.job.forward(graph, entry.values(arguments[1:]))

    def save(self, ctx: Any, arguments: Sequence[Any], results: Any, needed: Any) -> Saved:
        return arguments[1:], arguments[0]

    def backward(
        self, graph: Graph, saved: Saved, grads: Gradients, needed: Sequence[bool]
    ) -> Gradients:
        found = iter(_backward(graph, saved[1], [*needed[1:]], grads[0], [*saved[0]]))
        return [next(found) if is_needed else None for is_needed in needed]


class _Backward(Operator):
    name = "chunks_backward"
    schema = "int entry, bool[] needed, Tensor grad, Tensor[] tensors) -> Tensor[]"

    def fake(self, graph: Graph, *arguments: Any) -> list[Tensor]:
        _, needed, _, tensors = arguments
        return [x.new_empty(x.shape) for x, need in zip(tensors, needed, strict=True) if need]

    def forward(self, graph: Graph, *arguments: Any) -> list[Tensor]:
        entry, (needed, grad, tensors) = _ENTRIES[arguments[0]], arguments[1:]
        places = [at for at in range(len(entry.job.sides)) if at not in entry.numbers]
        wanted = [at for at, need in zip(places, needed, strict=True) if need]
        # An operator runs below autograd, which this one needs.
        with (
            _SetExcludeDispatchKeyGuard(DispatchKey.AutogradFunctionality, False),
            _SetExcludeDispatchKeyGuard(DispatchKey.ADInplaceOrView, False),
        ):
            found = entry.job.gradients(graph, entry.values(tensors), grad, wanted)
        return [each.to_dense() for each in found]


_forward, _backward = _Forward(), _Backward()
