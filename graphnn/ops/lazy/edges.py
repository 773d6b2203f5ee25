"""Watches code that indexes by the ends of a graph's edges, and puts off its work on them.

A gather gives a stand-in, and calls that keep the edges apart are recorded, as in any trace. A
scatter to the targets then runs all that led to it by the routes of a traced message. A call that
cannot be recorded gets real tensors, and only its own operands are computed for it.
"""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from graphnn.kernels.devices import FLOATS
from graphnn.ops.lazy import attention, indexing
from graphnn.ops.lazy.ends import FOLLOWED
from graphnn.ops.lazy.indexing import Gather, Scatter
from graphnn.ops.lazy.leading_axes import edges_first
from graphnn.ops.lazy.realising import Realising, with_lead
from graphnn.ops.lazy.targets import Unfilled, unfilled
from graphnn.ops.lazy.writing import written_by
from graphnn.ops.reductions import Reduction
from graphnn.ops.reductions.extremes import MAX, SHARED_MAX
from graphnn.ops.reductions.sums import SUM
from graphnn.ops.routes.backend import note
from graphnn.ops.tracing.stand_in import StandIn
from graphnn.ops.tracing.terms import DST, EDGE, NotTraced, Term
from graphnn.ops.tracing.tracer import Kind, kind_of, region
from graphnn.runtime.modes import setting

_FACTS = frozenset("shape size dim ndim dtype device layout numel is_cuda len".split())
_DIFFERENTIATING = (torch.autograd.grad, torch.autograd.backward, Tensor.backward)


class LazyEdges(Realising):
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kind, kwargs = kind_of(function), kwargs or {}
        if kind.name in _FACTS and not isinstance(args[0], StandIn):
            return function(*args, **kwargs)
        lazy = self._stand_ins((*args, *kwargs.values()))
        if any(x.actual is not None for x in lazy):
            args, kwargs = tree_map_only(StandIn, self._if_real, (args, kwargs))
            lazy = [x for x in lazy if x.actual is None]
        if lazy and function in _DIFFERENTIATING:
            raise NotTraced("it takes a gradient")
        if region() != self.region:
            if lazy and self.has_grad:
                raise NotTraced("it has a custom autograd function, a checkpoint or a transform")
        elif (out := self._put_off(kind, function, args, kwargs, lazy)) is not NotImplemented:
            return out
        if lazy:
            args, kwargs = self._real((args, kwargs))
        for written in written_by(kind, args, kwargs):
            self._before_writing(written)
        out = function(*args, **kwargs)
        if kind.name in FOLLOWED and args:
            self.ends.follow(kind.name, args, out)
        return out

    def _stand_ins(self, values: Any) -> list[StandIn]:
        found = []
        for x in values:
            if isinstance(x, StandIn):
                if x.owner is self:
                    found.append(x)
            elif isinstance(x, Tensor):
                if x.is_meta:
                    raise NotTraced("it calls code that torch cannot watch, such as TorchScript")
            elif isinstance(x, tuple | list):
                found += self._stand_ins(x)
        return found

    def _put_off(
        self, kind: Kind, function: Any, args: Any, kwargs: Any, lazy: list[StandIn]
    ) -> Any:
        """The call's result, or NotImplemented if torch must run it on real tensors."""
        found = indexing.read(kind.name, args, kwargs)
        if type(found) is Gather and (ids := self.ends.ids_in(found.index)) is not None:
            return self._gather(found, ids.side)
        if type(found) is Scatter:
            return self._scatter(found, kind.is_in_place)
        if kind.name == "new_zeros" and not kwargs:
            return self._zeros(*args)
        if not lazy:
            return NotImplemented
        if type(found) is Gather and found.axis == 0 and _are_row_numbers(found.index):
            function, args, kwargs = Tensor.__getitem__, (found.table, found.index), {}
        elif kind.name == "expand_as" and not isinstance(args[0], StandIn):
            self.ends.follow("expand", args, out := args[0].expand(lazy[0].shape))
            return out
        elif kind.name in ("is_floating_point", "numel"):
            return getattr(lazy[0], kind.name)()
        elif function == Tensor.requires_grad.__get__:  # type: ignore[attr-defined]
            return self.requires_grad(args[0])
        elif any(type(x) is Unfilled for x in lazy):
            return self._guarded(*args) if _is_guard(kind, args, kwargs) else NotImplemented
        try:
            return self._record_with_axes(function, args, kwargs, lazy)
        except NotTraced as error:
            why = str(error)
        except Exception as error:  # if it is the code's own, the real call raises it again
            why = f"tracing it raised {type(error).__name__}: {error}"
        note(None, self.label, "", "torch", f"a row for each edge is stored, because {why}")
        return NotImplemented

    def _record_with_axes(self, function: Any, args: Any, kwargs: Any, lazy: list[StandIn]) -> Any:
        lead, kind = 0, kind_of(function)
        if any(x.lead for x in lazy):
            if kwargs.get("inplace"):
                raise NotTraced(f"{kind.name} changes a tensor in place behind a leading axis")
            (args, kwargs), lead = edges_first(kind, (args, kwargs), self.on_edges)
        out = self._record(function, args, kwargs)
        if type(out) is StandIn:
            out.lead = lead
            self._recorded[out.term] = self._recorded.get(out.term, 0) + 1
            if lead and not any(out is x for x in self.made):  # the call changed nothing
                self.made.append(out)
        return out

    def _term(self, x: Any, rank: int, kind: Kind) -> Any:
        """A real tensor of E rows, such as one that had to be computed, belongs to the edges."""
        is_batched = kind.name in ("bmm", "einsum", "matmul") and type(x) is Tensor and x.dim() > 2
        if is_batched and self.is_edge_data(x):
            return self.input(x, EDGE, x.shape[1:], x.dtype)
        return super()._term(x, rank, kind)

    def _has_own_modes(self) -> bool:
        return self.has_grad == torch.is_grad_enabled() and self.setting == setting(self.device)

    def _gather(self, gather: Gather, side: int) -> Any:
        table, axis = gather.table, gather.axis
        if gather.index.dim() != 1 or not self._has_own_modes():
            return NotImplemented
        if type(table) is Unfilled and table.holds and (side, axis) == (DST, table.lead):
            made = self._stand_in(table.term, is_aliased=False)
            made.lead = axis
            return made
        table = self._real(table)
        if self.can_read(table) and self.ends.has_count(side, table.shape[axis]):
            return self._read(table, side, axis)
        return NotImplemented

    def _zeros(self, like: Tensor, *sizes: Any) -> Any:
        """They cost nothing if a scatter fills them, as those of a message's shape will be."""
        shape = sizes[0] if len(sizes) == 1 and isinstance(sizes[0], tuple | list) else sizes
        if type(like) is not StandIn:
            is_messages = like.dim() == len(shape) > 1 and self.is_edge_data(like)
            if not is_messages or self._is_num_edges(shape[0]):
                return NotImplemented
            like = self.on_edges(like)
        if not all(type(size) in (int, torch.SymInt) for size in shape):
            return NotImplemented
        self.made.append(made := unfilled(shape, like.term, self))
        return made

    def _guarded(self, total: Unfilled, addend: float) -> Unfilled:
        self.made.append(made := unfilled(total.shape, total.term, self))
        made.lead, made.holds, made.addend = total.lead, True, addend
        return made

    def _scatter(self, scatter: Scatter, is_in_place: bool) -> Any:
        out, axis, index, messages, reduction, adds, has_full_index = scatter
        is_blank = type(out) is Unfilled and not out.holds
        if reduction is None or not (is_blank or adds) or not isinstance(messages, Tensor):
            return NotImplemented
        is_whole = index.shape == messages.shape if has_full_index else index.dim() == 1
        if not (
            is_whole and _fits(messages, out, axis) and self._reaches_targets(index, messages, axis)
        ):
            return NotImplemented
        if not isinstance(messages, StandIn) and messages.dim() == 1:  # torch is as quick
            return NotImplemented
        term = self._messages(messages, axis)
        # A softmax that is not told the number of nodes leaves out any last ones without edges.
        if is_blank and (held := _held_for_softmax(term, reduction)) is not None:
            if not is_in_place:
                self.made.append(out := unfilled(out.shape, term, self))
            out.term, out.lead, out.holds = held, axis, True
            return out
        if not self.ends.has_count(DST, out.shape[axis]):
            return NotImplemented
        with self._computing():
            total = with_lead(self.values.reduced(term, reduction), axis)
        if is_blank:
            out.actual = total if is_in_place else None
            return total
        out = self._real(out)
        if not is_in_place:
            return out + total
        self._before_writing(out)
        return out.add_(total)

    def _reaches_targets(self, index: Any, messages: Tensor, axis: int) -> bool:
        """Whether a kernel can reduce `messages` along `axis` by `index`."""
        ids = self.ends.ids_in(index)
        if ids is None or ids.side != DST or (index.dim() > 1 and ids.axis != axis):
            return False
        is_own = isinstance(messages, StandIn) and messages.owner is self
        is_listed = messages.dtype in FLOATS and self._is_num_edges(messages.shape[axis])
        is_as_before = self._has_own_modes() and region() == self.region
        return (is_own or self.can_read(messages)) and is_listed and is_as_before

    def aggregate(
        self, messages: Tensor, index: Any, axis: int, count: int, reduction: Reduction
    ) -> Tensor | None:
        """A scatter of `messages` that is their last use, or None if it is not to the targets."""

        def others() -> list[Term]:
            return [x.term for x in self._waiting() if x is not messages]

        with torch._C.DisableTorchFunction():
            is_ours = self._reaches_targets(index, messages, axis) and index.dim() == 1
            if not (is_ours and self.ends.has_count(DST, count)):
                return None
            term = self._messages(messages, axis)
            with self._computing():
                # By now the message has returned, so what it computed and is in use has been kept.
                kept = [x for x in self._waiting() if x is not messages and x.term.function]
                self.store_kept(kept, term)
                return with_lead(self.values.reduced(term, reduction, others), axis)

    def _messages(self, messages: Tensor, axis: int) -> Term:
        if type(messages) is StandIn and messages.actual is None and messages.lead == axis:
            return messages.term
        return self.on_edges(self._real(messages), axis).term


def _fits(messages: Tensor, out: Tensor, axis: int) -> bool:
    """Whether the two are alike but for their length along `axis`."""
    if out.dtype != messages.dtype or out.dim() != messages.dim():
        return False
    return all(at == axis or size == messages.shape[at] for at, size in enumerate(out.shape))


def _held_for_softmax(messages: Term, reduction: Reduction) -> Term | None:
    """The term of a softmax's maximum or sum, which may never need a pass of its own."""
    if reduction is SHARED_MAX and attention.scores_of_peak(messages) is not None:
        return attention.among_neighbours(MAX, messages)
    if reduction is SUM and attention.scores_of_mass(messages) is not None:
        return attention.among_neighbours(SUM, messages)
    return None


def _is_guard(kind: Kind, args: Any, kwargs: Any) -> bool:
    """Whether this is a softmax's guard against a sum of zero, which no edge's target has."""
    if kind.name != "add" or kind.is_in_place or kwargs or type(args[0]) is not Unfilled:
        return False
    total, addend = args
    is_sum = total.holds and not total.addend and total.term.args[0] is SUM
    return is_sum and type(addend) is float and 0 <= addend <= attention.NEGLIGIBLE


def _are_row_numbers(index: Any) -> bool:
    return type(index) is StandIn and index.dim() == 1 and index.dtype == torch.int64
