"""Reductions with more than one result."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from graphnn.kernels.program.program import EDGE
from graphnn.ops.checks import check_rows
from graphnn.ops.reductions.base import Draft, Reduction, Result, Steps
from graphnn.ops.tracing.terms import replaced, terms_in


@dataclass(frozen=True)
class Several(Reduction):
    """The `parts` in one pass, stacked on a new last axis or else joined along the last one."""

    takes_plus = False
    parts: tuple[Reduction, ...]
    is_stacked: bool = True

    def __post_init__(self) -> None:
        if not self.parts or any(type(part).check is not Reduction.check for part in self.parts):
            raise ValueError(
                "a list of reductions needs at least one, and cannot hold softmax or another list"
            )

    @property
    def name(self) -> str:  # type: ignore[override]
        return ", ".join(part.name for part in self.parts)

    def new_axes(self) -> int:
        return int(self.is_stacked)

    def check(self, graph: Any, messages: Any) -> None:
        self.parts[0].check(graph, messages)

    def reference(self, steps: Steps, messages: Tensor) -> Tensor:
        return self.finish([steps.reduce(part, messages) for part in self.parts], messages)

    def generated(self, draft: Draft, messages: Any) -> list[Result]:
        return [result for part in self.parts for result in part.generated(draft, messages)]

    def finish(self, results: Sequence[Tensor], messages: Any) -> Tensor:
        return (torch.stack if self.is_stacked else torch.cat)(list(results), -1)


@dataclass(frozen=True)
class Keep(Reduction):
    """No reduction: `map_edges` keeps a row for each edge, of a tensor or of a tuple of them."""

    name = "none"
    is_quick_in_torch = True

    def check(self, graph: Any, messages: Any) -> None:
        check_rows(graph, messages, "the message", graph.num_edges, "edges")

    def reference(self, steps: Steps, messages: Any) -> Any:
        return messages

    def generated(self, draft: Draft, messages: Any) -> list[Result]:
        return [Result(each, draft.read(each, flat=True), side=EDGE) for each in terms_in(messages)]

    def finish(self, results: Sequence[Tensor], messages: Any) -> Any:
        remaining = iter(results)
        return replaced(messages, lambda _: next(remaining))


KEEP = Keep()
