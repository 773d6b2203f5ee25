"""What a reduction is: a formula in plain torch, and the same as part of a generated kernel."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.kernels.program import expression as ex
from graphnn.kernels.program.expression import Expr
from graphnn.kernels.program.program import TARGET, Input, Output, Variable, running_sum
from graphnn.ops.checks import check_messages
from graphnn.runtime.memory import WIDE

NAMED: dict[str, "Reduction"] = {}
"""The reductions that users can ask for by name. Each module adds its own."""
CLASSES: dict[str, type["Reduction"]] = {}


class Steps(Protocol):
    """What a formula may use besides torch. These run by the kernels where there are any."""

    graph: Graph

    def from_targets(self, x: Tensor) -> Tensor:
        """[num_dst, ...] -> [E, ...]"""

    def reduce(self, reduction: "Reduction", messages: Any) -> Any:
        """[E, ...] -> [num_dst, ...], by another reduction."""

    def drop(self, x: Tensor, seed: Tensor, p: float) -> Tensor:
        """Dropout, with the mask that `seed` gives."""


class Result(NamedTuple):
    """A reduction's result in a kernel: `value` at each target, or else the sum of `term`.

    With a `value`, the sum of `term` over a target's edges must have the same first derivatives.
    """

    like: Any  # the message whose shape and type it has
    term: Expr | None
    value: Expr | None = None
    side: str = TARGET


class Draft:
    """A program that is being written. Reductions in one kernel share what has the same name."""

    def __init__(self, dtype: torch.dtype, read: Callable[..., Expr], inputs: list[Input]) -> None:
        self.dtype, self.inputs = dtype, inputs
        self.read = read
        """A message's expression. With `flat=True`, its shape may be any with the same numbers."""
        self.variables: dict[Expr, Variable] = {}
        self.saved: dict[str, Output] = {}

    def keep(self, *variables: Variable) -> None:
        self.variables |= {each.current: each for each in variables}

    def sum(self, name: str, term: Expr) -> Expr:
        """The sum of `term` over the target's edges so far."""
        self.keep(variable := running_sum(name, term))
        return variable.current

    def count(self) -> Expr:
        return self.sum("count", ex.spread(1, ()))

    def save(self, name: str, value: Expr, term: Expr | None = None) -> Expr:
        """A target's `value`, for terms to read. Unless it is a constant, it has a `term` too."""
        dtype = torch.int32 if value.is_id else self.dtype
        self.saved[name] = Output(TARGET, value.shape, dtype, term, value, name=name)
        return ex.saved(name, value.shape, value.is_id)

    def take(self, layout: Input) -> int:
        """The position of the next of `Reduction.inputs`. Read the messages first."""
        self.inputs.append(layout)
        return len(self.inputs) - 1


class Reduction(ABC):
    """A subclass is a frozen dataclass, so that equal reductions share their kernels."""

    name: ClassVar[str]
    is_quick_in_torch: ClassVar[bool] = False
    """Whether, on a few edges, `reference` costs less than a kernel."""
    is_linear: ClassVar[bool] = False
    """Whether a linear map of the messages may be applied to the result instead."""
    takes_plus: ClassVar[bool] = True
    """Whether its kernel's result is the answer, so that the kernel can add `plus`."""

    def __init_subclass__(cls) -> None:
        CLASSES[cls.__name__] = cls

    def new_axes(self) -> int:
        """How many axes its result has after those of a message."""
        return 0

    @abstractmethod
    def reference(self, steps: Steps, messages: Any) -> Any:
        """[E, ...] -> [num_dst, ...], in the type of the messages."""

    @abstractmethod
    def generated(self, draft: Draft, messages: Any) -> list[Result]:
        """The same in a kernel, for messages that have been traced."""

    def check(self, graph: Any, messages: Any) -> None:
        """Raise unless this is what a message must return."""
        check_messages(graph, messages, "the message")

    def inputs(self, device: torch.device) -> Sequence[Any]:
        """What its kernel takes at each call, besides the message's own inputs."""
        return ()

    def finish(self, results: Sequence[Tensor], messages: Any) -> Any:
        """The answer, from the kernel's results."""
        return results[0]

    def over_axis(self, x: Tensor, dim: int) -> Tensor | None:
        """The reduction of a whole axis, which is kept, if torch has an operator for it."""
        return None


def align(weight: Tensor, value: Tensor) -> Tensor:
    """`weight` with trailing dimensions of size 1, so that it broadcasts over `value`."""
    if weight.dim() >= value.dim():
        return weight
    return weight.reshape((*weight.shape, *[1] * (value.dim() - weight.dim())))


def widened(x: Tensor) -> Tensor:
    """`x`, in a type that is wide enough to sum it."""
    return x if x.dtype in WIDE else x.float()


def narrowed(x: Tensor, like: Tensor) -> Tensor:
    return x if x.dtype == like.dtype else x.to(like.dtype)
