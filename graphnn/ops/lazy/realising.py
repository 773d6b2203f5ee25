"""A trace whose stand-ins become real one at a time: when torch needs one, when what it depends on
is about to be overwritten, or when the code keeps it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from traceback import clear_frames
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from graphnn.ops.lazy.ends import Ends
from graphnn.ops.lazy.targets import Unfilled
from graphnn.ops.lazy.values import Values, parts
from graphnn.ops.lazy.writing import storage_of
from graphnn.ops.tracing.stand_in import StandIn, still_used
from graphnn.ops.tracing.terms import DST, EDGE, NotTraced, Term, parts_of
from graphnn.ops.tracing.tracer import Trace, is_special
from graphnn.runtime.modes import casting


class Realising(Trace):
    """`NotTraced` means that the code must start again, as it is written.

    `label` is the message, for `explain`. If it is a method, its object may keep stand-ins.
    """

    def __init__(self, ends: Ends, label: Any) -> None:
        super().__init__(ends.num_edges, ends.device)
        self.ends, self.label = ends, label
        self.values = Values(self, ends, label, self._store_attributes)
        self._attributes = getattr(getattr(label, "__self__", None), "__dict__", {})
        self._arguments: dict[str, Any] = {}
        self._recorded: dict[Term, int] = {}  # how often; equal calls have one term
        self._copied: set[int | None] = set()  # memory that some view should share, and does not

    def call(self, code: Callable[..., Any], kwargs: dict[str, Any], names: Iterable[str]) -> Any:
        """`code(**kwargs)`, of which those with these `names` may be edge data.

        No stand-in outlives the call.
        """
        self._arguments = kwargs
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
        has_views, x.is_aliased = x.is_aliased, True
        with self._computing():
            if type(x) is not Unfilled:
                rows = self.values.of_edges(x.term, lambda: [y.term for y in self._waiting()])
                if type(x) is not StandIn or not x.lead:  # a kept one has just become its rows
                    return rows
                is_callers = x.term.function is None and x.term.side == EDGE
                x.actual = rows.movedim(0, x.lead) if is_callers else with_lead(rows, x.lead)
                self._copied |= {storage_of(x.actual)} if has_views else set()
            elif x.holds:
                self.ends.has_count(DST, x.shape[x.lead])
                total = with_lead(self.values.at_targets(x.term), x.lead)
                if total.shape != x.shape:
                    raise NotTraced("it scatters to two different numbers of nodes")
                x.actual = total + x.addend if x.addend else total
            else:
                x.actual = torch.zeros(x.shape, dtype=x.dtype, device=self.device)
        return x.actual

    def _before_writing(self, written: Tensor) -> None:
        """Compute whatever still depends on this memory."""
        memory = storage_of(written)
        if memory is None:
            return
        if memory in map(storage_of, tree_leaves(self._arguments)):  # a new start could not undo it
            raise NotTraced("it changes an argument in place")
        if memory in self._copied:
            raise NotTraced("it changes a view in place behind a leading axis")
        is_graph = any(storage_of(ids) == memory for ids in self.ends.tensors())
        positions = {at for at, x in enumerate(self.inputs) if storage_of(x) == memory}
        stored = [term for term, x in self.values.rows.items() if storage_of(x) == memory]
        stored += [term for term, at in self.values.read_from.items() if at.position in positions]
        if not (is_graph or positions or stored):
            return

        def is_written(term: Term) -> bool:
            return term.position in positions or term in stored

        owners = [term for term in stored if not any(map(is_written, term.operands()))]
        if any(self._recorded.get(term, 0) > 1 for term in owners):
            raise NotTraced("it changes one of two equal tensors in place")
        for x in self._waiting():
            if isinstance(x, StandIn) and (is_graph or any(map(is_written, parts(x.term)))):
                self._settle(x)
        read = [self.inputs[at] for at in self.values.read_positions]
        if self.has_grad and memory in map(storage_of, read):
            raise NotTraced("it changes a tensor in place that the backward pass would read")
        for term in stored:
            self.values.forget(term)
        if is_graph:
            self.ends.forget()

    def _settle(self, x: StandIn) -> None:
        """From now on, `x` is this tensor and not its term."""
        tensor = self._real(x)
        if isinstance(x, StandIn):
            x.actual = tensor

    def _store_attributes(self, result: Any) -> None:
        """Before `result` is computed, store what it reads of the layer's attributes."""
        if self.has_grad:
            self.store_kept([x for x in self._attributes.values() if type(x) is StandIn], result)

    def store_kept(self, kept: list[StandIn], result: Any) -> None:
        """Compute `result` from these very tensors, since their gradients may be asked for."""
        for x in kept:
            is_waiting = type(x) is StandIn and x.owner is self and x.actual is None
            if is_waiting and not x.lead and x.term in parts(result) and self.requires_grad(x):
                term = x.term
                self.made = [each for each in self.made if each is not x]
                x.owner = None  # so that it is not found again
                x.become(self.values.of_edges(term))
                self.values.store(term, x)

    def requires_grad(self, x: StandIn) -> bool:
        if x.actual is not None:
            return x.actual.requires_grad
        if not self.has_grad or not x.is_floating_point() or (type(x) is Unfilled and not x.holds):
            return False
        inputs = [self.inputs[each.position] for each in _differentiable_inputs(x.term)]
        return any(isinstance(each, Tensor) and each.requires_grad for each in inputs)

    def _fill_in_kept(self) -> None:
        kept = still_used(self.made)
        for x in kept:
            is_used = x.actual is not None or x.term in self.values.used
            if self.has_grad and is_used and self.requires_grad(x):
                raise NotTraced("it keeps a value that its result was not computed from")
        for x in kept:
            self._settle(x)
        with self._computing():
            for x in kept:
                if isinstance(x, StandIn) and x.actual is not None:
                    x.become(x.actual)


def with_lead(rows: Tensor, lead: int) -> Tensor:
    return rows.movedim(0, lead).contiguous() if lead else rows


def _differentiable_inputs(term: Term) -> list[Term]:
    def stops(each: Term) -> bool:
        return each.name == "detach" or each.dtype in (torch.bool, torch.int64)

    return [each for each in parts_of(term, stops) if each.function is None]
