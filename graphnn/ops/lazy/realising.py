"""A trace whose stand-ins become real one at a time: when torch needs one, when what it depends on
is about to be overwritten, or when the code keeps it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from traceback import clear_frames
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from graphnn.ops.lazy.ends import Ends
from graphnn.ops.lazy.targets import Unfilled
from graphnn.ops.lazy.values import Values, is_computed_by_torch, parts
from graphnn.ops.lazy.writing import memory_of
from graphnn.ops.tracing.stand_in import StandIn, still_used
from graphnn.ops.tracing.terms import EDGE, NotTraced, Term
from graphnn.ops.tracing.tracer import Trace, is_special
from graphnn.runtime.modes import casting


class Realising(Trace):
    """`label` is the message, for `explain`. `NotTraced` means that the code must start again."""

    def __init__(self, ends: Ends, label: Any) -> None:
        super().__init__(ends.num_edges, ends.device)
        self.ends, self.label, self.values = ends, label, Values(self, ends, label)
        self._recorded: dict[Term, int] = {}  # how often; equal calls have one term

    def call(self, code: Callable[..., Any], kwargs: dict[str, Any], names: Iterable[str]) -> Any:
        """`code(**kwargs)`, of which those with these `names` may be edge data.

        No stand-in outlives the call.
        """
        try:
            names = [name for name in names if self.is_edge_data(kwargs.get(name))]
            kwargs = kwargs | {name: self.on_edges(kwargs[name]) for name in names}
            with self:
                out = code(**kwargs)
            kwargs.clear()
            out = self._real(out)
            self._fill_in_kept()
            return out
        except BaseException as error:
            clear_frames(error.__traceback__)  # so that only what the code kept is still used
            self.has_grad = False  # a checkpoint that has all it needs stops by an error
            with suppress(NotTraced, Exception):
                self._fill_in_kept()
            raise
        finally:
            self.made = []
            del self.values  # the two refer to each other, and hold large tensors

    def on_edges(self, x: Tensor, axis: int = 0) -> StandIn:
        """A stand-in for a tensor that has a row for each edge along `axis`."""
        if not (self._is_num_edges(x.shape[axis]) and self.can_read(x)):
            raise NotTraced("a tensor does not have a row for each edge")
        return self._read(x, EDGE, axis)

    def can_read(self, x: Tensor) -> bool:
        is_empty = any(type(size) is int and size == 0 for size in x.shape)
        return not (is_special(x) or is_empty) and x.device == self.device

    def is_edge_data(self, x: Any) -> bool:
        """Any tensor of E rows will do, since a stand-in acts as its tensor would."""
        has_rows = isinstance(x, Tensor) and x.dim() > 0 and self._is_num_edges(x.shape[0])
        return has_rows and self.can_read(x)

    def _read(self, x: Tensor, side: int, axis: int) -> StandIn:
        rows = x.movedim(axis, 0) if axis else x
        made = self._stand_in(self.input(rows, side, rows.shape[1:], x.dtype), side == EDGE)
        made.lead = axis
        return made

    @contextmanager
    def _computing(self) -> Iterator[None]:
        """The modes under which the terms were recorded, with no other watching."""
        with torch._C.DisableTorchFunction(), torch.set_grad_enabled(self.has_grad):
            with casting(self.device, self.setting[1]):
                yield

    def _waiting(self) -> list[StandIn]:
        """Those that the code can still reach, and that have not been given a tensor for good."""
        return [x for x in still_used(self.made) if x.actual is None]

    def _if_real(self, x: StandIn) -> Tensor:
        return x.actual if x.owner is self and x.actual is not None else x

    def _real(self, structure: Any) -> Any:
        if isinstance(structure, Tensor):
            return self._tensor_for(structure) if isinstance(structure, StandIn) else structure
        return tree_map_only(StandIn, self._tensor_for, structure)

    def _tensor_for(self, x: StandIn) -> Tensor:
        if x.owner is not self or x.actual is not None:
            return self._if_real(x)
        x.is_aliased = True
        with self._computing():
            if type(x) is not Unfilled:
                rows = self.values.of_edges(x.term, lambda: [y.term for y in self._waiting()])
                if not x.lead:
                    return rows
                x.actual = with_lead(rows, x.lead, may_copy=x.term.function is not None)
            elif x.holds:
                x.actual = with_lead(self.values.at_targets(x.term), x.lead)
            else:
                x.actual = torch.zeros(x.shape, dtype=x.dtype, device=self.device)
        return x.actual

    def _before_writing(self, written: Tensor) -> None:
        """Compute whatever still depends on this memory."""
        memory = memory_of(written)
        if memory is None:
            return
        is_graph = any(memory_of(ids) == memory for ids in self.ends.tensors())
        positions = {at for at, x in enumerate(self.inputs) if memory_of(x) == memory}
        stored = [term for term, x in self.values.rows.items() if memory_of(x) == memory]
        stored += [term for term, at in self.values.read_from.items() if at.position in positions]
        if not (is_graph or positions or stored):
            return
        if any(self._recorded.get(t, 0) > 1 and not is_computed_by_torch(t) for t in stored):
            raise NotTraced("it changes one of two equal tensors in place")
        for x in self._waiting():
            used = parts(x.term)
            if is_graph or any(each.position in positions or each in stored for each in used):
                x.actual = self._tensor_for(x)
        for term in stored:
            self.values.forget(term)
        if is_graph:
            self.ends.forget()

    def _fill_in_kept(self) -> None:
        kept = still_used(self.made)
        tensors = [self._tensor_for(x) for x in kept]
        with self._computing():
            for x, tensor in zip(kept, tensors, strict=True):
                x.become(tensor)


def with_lead(rows: Tensor, lead: int, may_copy: bool = True) -> Tensor:
    if not lead:
        return rows
    return rows.movedim(0, lead).contiguous() if may_copy else rows.movedim(0, lead)
