"""The order in which a kernel evaluates the expressions of a pass, for both back ends.

A kernel holds a tile of each axis that is open. It opens another by a loop, after everything
that does not need the loop.
"""

from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from graphnn.kernels.program.expression import Expr, in_order
from graphnn.kernels.program.passes import Pass
from graphnn.kernels.program.program import EDGE, SOURCE, TARGET

Action = tuple[Expr, Callable[[Any], None]]
"""An expression, and what to do with its value."""

PER_TASK, PER_TARGET, PER_EDGE = range(3)
_PACE_OF_SIDES = {TARGET: PER_TARGET, SOURCE: PER_EDGE, EDGE: PER_EDGE}
_PACE_OF_LEAVES = {"first_edge": PER_TARGET} | dict.fromkeys(
    ("edge", "random", "variable"), PER_EDGE
)


class Writer(ABC):
    def __init__(self, step: Pass) -> None:
        self.step, self.folds = step, (*step.variables, *step.grand_totals)
        self.shapes = {shape[-1]: shape for shape in step.shapes() if shape}  # by their last axis
        self.tiles: dict[int, Any] = {}
        self._known: ChainMap[Expr, Any] = ChainMap()
        self.pace: dict[Expr, int] = {}  # how often each value changes
        for x in in_order(step.roots()):
            own = _PACE_OF_LEAVES.get(x.op, PER_TASK)
            if x.op == "operand":
                own = _PACE_OF_SIDES.get(step.sides[x.detail], PER_TASK)
            self.pace[x] = max([own, *(self.pace[each] for each in x.operands)])

    @abstractmethod
    def compute(self, x: Expr, *operands: Any) -> Any:
        """Write one operation on the open tiles. For a sum, the operand's tile is the whole."""

    @abstractmethod
    def loop(self, axis: int) -> AbstractContextManager[None]:
        """Write a loop that sets `tiles[axis]` to each tile of the axis."""

    @abstractmethod
    def sum_in_loop(self, x: Expr) -> Any:
        """Write the sum `x` over an axis that is not open, by a call of `run`."""

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Values from within the block are forgotten after it."""
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents

    def is_open(self, x: Expr) -> bool:
        return all(axis in self.tiles for axis in x.shape)

    def prepare(self, roots: Iterable[Expr], pace: int = PER_EDGE) -> None:
        """Write the parts of `roots` that are open, and that change no more often than `pace`."""
        for x in in_order(roots):
            if x in self._known or self.pace[x] > pace or not self.is_open(x):
                continue
            if all(map(self.is_open, x.operands)):
                self._known[x] = self.compute(x, *(self._known[each] for each in x.operands))
            else:
                self._known[x] = self.sum_in_loop(x)

    def run(self, actions: list[Action]) -> None:
        """Write the actions. Each sees the variables as they were before any of them."""
        with self.scope():
            self.prepare(x for x, _ in actions)
            by_loop: dict[int | None, list[Action]] = {None: []}
            for action in actions:
                closed = (axis for axis in action[0].shape if axis not in self.tiles)
                by_loop.setdefault(next(closed, None), []).append(action)
            for axis, inside in by_loop.items():
                if axis is not None:
                    with self.loop(axis):
                        self.run(inside)
                    del self.tiles[axis]
            for x, act in by_loop[None]:
                act(self._known[x])
