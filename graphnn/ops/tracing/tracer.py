"""Runs a message on stand-ins, through torch's `__torch_function__` protocol.

It does so at every call, so nothing that the message reads can go stale. The tensors and numbers
that it captures become inputs, and are not part of the trace.
"""

import math
import operator
from collections.abc import Callable
from functools import cache
from traceback import clear_frames
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from graphnn.ops.pointwise import is_pointwise, writes_in_place
from graphnn.ops.tracing.rowwise import DROPOUTS, draws, input_at, item_of, term_of
from graphnn.ops.tracing.stand_in import StandIn, stand_in, still_used
from graphnn.ops.tracing.terms import (
    DST,
    EDGE,
    SRC,
    NotTraced,
    Slice,
    Term,
    evaluate,
    name_of,
    parts_of,
    replaced,
)
from graphnn.runtime.modes import casting, has_memory, is_tracing, is_transforming, setting

KEEPS_A_VALUE = "it keeps a value"
Spread = Callable[[int, Tensor], Tensor]
"""Gives a tensor of that side a row for each edge."""


class Trace(TorchFunctionMode):
    """`result` is a term or a tuple of them, over `inputs`.

    With `spread`, a message that cannot be traced goes on with real tensors, so that none of its
    code runs twice. Then there are `messages`, and the `obstacle` says why.
    """

    def __init__(self, num_edges: int, device: torch.device, spread: Spread | None = None) -> None:
        self.num_edges, self.device, self.has_grad = num_edges, device, torch.is_grad_enabled()
        self.setting, self.region, self.spread = setting(device), region(), spread
        self.blank_device = "cpu" if self.setting[1] is None else device
        self.inputs: list[Any] = []
        self.made: list[StandIn] = []
        self.result: Any = None
        self.messages: Any = None
        self.obstacle = ""

    def run(self, message: Any, src: Any, dst: Any, edge: Any) -> None:
        try:
            self._send(message, src, dst, edge)
        except BaseException as error:
            clear_frames(error.__traceback__)  # so that only what the message kept is still used
            raise
        finally:
            if kept := still_used(self.made):
                self._fill_in(kept)
            self.made = []

    def _send(self, message: Any, src: Any, dst: Any, edge: Any) -> None:
        operands = self._operand(src, SRC), self._operand(dst, DST), self._operand(edge, EDGE)
        with self:
            out = message(*operands)
        if not (self.obstacle or self._is_own(out)):
            self._give_up("its result does not come from its operands")
        if self.obstacle:
            self.messages = self._actual(out)
        else:
            self.result = _terms_of(out)

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if not self.obstacle:
            try:
                return self._record(function, args, kwargs)
            except NotTraced as error:
                why = str(error)
            except Exception as error:  # if it is the message's own, the real call raises it again
                why = f"tracing it raised {type(error).__name__}: {error}"
            self._give_up(why)
        if _rank((*args, *(kwargs or {}).values())):
            if not torch._C._is_fwd_grad_enabled() and self.has_grad and self.region[0]:
                raise NotTraced("it has a custom autograd function")
            args, kwargs = self._actual((args, kwargs))
        return function(*args, **(kwargs or {}))

    def _give_up(self, why: str) -> None:
        """Compute the stand-ins that are in use. It raises if the message must start again."""
        used = still_used(self.made)
        are_distinct = len({x.term for x in used}) == len(used)  # or they would share memory
        if self.spread is None or region() != self.region or not are_distinct:
            raise NotTraced(why)
        rows: dict[Term, Any] = {}
        with torch.set_grad_enabled(self.has_grad), casting(self.device, self.setting[1]):
            for term in parts_of(tuple(x.term for x in used)):
                self._evaluate(term, rows)
        for x in used:
            x.actual = rows[x.term]
        self.obstacle = why

    def _fill_in(self, kept: list[StandIn]) -> None:
        """Make the stand-ins that the message kept real, and compute its result from them."""
        waiting = [x for x in kept if x.actual is None]
        for x in kept:
            if x.actual is not None:
                x.become(x.actual)
        if self.spread is None or not waiting:
            return
        rows: dict[Term, Any] = {}
        by_term = [(x.term, x) for x in waiting]
        for term in parts_of((self.result, *(x.term for x in waiting))):
            value = self._evaluate(term, rows)
            for x in (x for own, x in by_term if own is term):
                x.become(value)
                rows[term] = x
        if self.result is not None:
            self.messages, self.obstacle = replaced(self.result, rows.__getitem__), KEEPS_A_VALUE

    def _evaluate(self, term: Term, rows: dict[Term, Any]) -> Any:
        assert self.spread is not None
        if term.function is None:
            rows[term] = self.spread(term.side, self.inputs[term.position])
        return evaluate(term, (), rows)

    def _actual(self, structure: Any) -> Any:
        return tree_map_only(StandIn, lambda x: x.actual if x.owner is self else x, structure)

    def _is_own(self, out: Any) -> bool:
        if type(out) is tuple:
            return all(map(self._is_own, out))
        return type(out) is StandIn and out.owner is self

    def _record(self, function: Any, args: Any, kwargs: Any) -> Any:
        kind = kind_of(function)
        rank = _rank(args) if not kwargs else _rank((*args, *kwargs.values()))
        if not rank:
            if has_effect(function, kwargs):
                raise NotTraced(f"{kind.name} changes a tensor or draws random numbers")
            return function(*args, **(kwargs or {}))
        if self.has_grad != torch.is_grad_enabled():
            raise NotTraced("it has a custom autograd function or changes the gradient mode")
        if self.setting != setting(self.device):
            raise NotTraced("it switches autocast")
        target = args[0] if kind.is_in_place else None
        if kwargs or not kind.is_plain:
            function, args, kwargs, target = self._normalised(
                kind, args, dict(kwargs or {}), target
            )
            if function is None:
                return args
        else:
            function = kind.function
        terms = tuple([self._term(x, rank, kind) for x in args])
        options = (
            tuple([(k, self._term(x, rank, kind)) for k, x in kwargs.items()]) if kwargs else ()
        )
        term = term_of(function, terms, options)
        if target is not None:
            if type(target) is not StandIn or target.is_aliased:
                raise NotTraced(f"{kind.name} changes a shared tensor in place")
            if (term.shape, term.dtype) != (target.term.shape, target.term.dtype):
                raise NotTraced(f"{kind.name} changes a tensor's shape or type in place")
            target.term = term
            return target
        if kind.may_alias and type(args[0]) is StandIn:
            args[0].is_aliased = True
        if type(term.dtype) is tuple:
            return tuple(self._stand_in(item_of(term, at), True) for at in range(len(term.dtype)))
        return self._stand_in(term, kind.may_alias)

    def _normalised(self, kind: "Kind", args: Any, kwargs: Any, target: Any) -> Any:
        """The same call, changing nothing in place and not naming the number of edges."""
        function, name = kind.function, kind.name
        x: Any = args[0] if args else None
        if kwargs.get("inplace"):
            kwargs["inplace"], target = False, x
        if "out" in kwargs and kwargs.pop("out") is not None:
            raise NotTraced(f"{name} writes to out=")
        if name in DROPOUTS and not (kwargs.get("training", True) and kwargs.get("p", 1)):
            return None, x, None, None
        # These two choose their axes by length, and a chunk may have one edge or three.
        if name == "squeeze" and type(x) is StandIn:
            axes = [*args[1:], *kwargs.values()]
            shape = torch.empty(x.shape, device="meta").squeeze(*axes).shape
            return torch.reshape, (x, (-1, *shape[1:])), {}, None
        if name == "cross" and len(args) == 2 and kwargs.get("dim") is None:
            kwargs["dim"] = x.shape.index(3)
        if name.startswith("new_"):
            blank = torch.empty(0, dtype=x.dtype, device=self.device)
            return None, function(blank, *args[1:], **kwargs), None, None
        if name in ("view", "reshape", "expand", "view_as", "reshape_as") and not kwargs:
            sizes = args[1].shape if name.endswith("_as") else args[1:]
            first, *row = sizes[0] if isinstance(sizes[0], tuple | list) else sizes
            if (
                not (self._is_num_edges(first) or (type(first) is int and first == -1))
                or type(x) is not StandIn
            ):
                raise NotTraced(f"{name} moves the axis of the edges")
            row = [*map(int, row)]
            if name == "expand":
                return function, (x, (-1, *row)), {}, None
            row = [math.prod(x.term.shape) // -math.prod(row) if n == -1 else n for n in row]
            return torch.reshape, (x, (-1, *row)), {}, None
        return function, args, kwargs, target

    def _term(self, x: Any, rank: int, kind: "Kind") -> Any:
        found = type(x)
        if found is StandIn:
            if x.owner is not self:
                raise NotTraced("it uses a value from another message")
            return x.term
        if found in _SYMBOLS:
            if kind.takes_numbers and not kind.name.endswith("pow"):
                return self.input(x, 0, None, _SYMBOLS[found])
            return self._term(as_constant(x), rank, kind)
        if found is float or (found is int and kind.takes_numbers):
            return (
                x
                if kind.name.endswith(("pow", "norm")) and x in _EXPONENTS
                else self.input(x, 0, None, found)
            )
        if isinstance(x, Tensor):
            if is_special(x) or (x.device != self.device and x.dim()):
                raise NotTraced(f"{kind.name} takes a special tensor, or one on another device")
            if kind.broadcasts and x.dim() >= rank and self._is_num_edges(x.shape[0]):
                return self.input(x, EDGE, x.shape[1:], x.dtype)
            return self.input(x, 0, x.shape, x.dtype)
        if isinstance(x, tuple | list):
            if isinstance(x, list) and kind.name == "getitem":
                raise NotTraced("it indexes with a list")
            return tuple([self._term(item, rank, kind) for item in x])
        if found is slice:
            bounds = x.start, x.stop, x.step  # a tensor among them is read now
            return Slice(*[None if n is None else operator.index(n) for n in bounds])
        if found is bool and kind.name == "getitem":  # as a key, True would be taken for 1
            raise NotTraced("it indexes with a truth value")
        return x

    def _is_num_edges(self, size: Any) -> bool:
        """A size that is a symbol counts only if it must be that one."""
        if type(size) is int and type(self.num_edges) is int:
            return size == self.num_edges
        return torch.fx.experimental.symbolic_shapes.statically_known_true(size == self.num_edges)

    def input(self, value: Any, side: int, shape: Any, dtype: Any) -> Term:
        self.inputs.append(value)
        row = None if shape is None else (*map(int, shape),)
        return input_at(len(self.inputs) - 1, side, row, dtype, self.setting, self.blank_device)

    def _stand_in(self, term: Term, is_aliased: bool) -> StandIn:
        self.made.append(stand_in(term, self, is_aliased))
        return self.made[-1]

    def _operand(self, x: Any, side: int) -> Any:
        if x is None:
            return None
        if isinstance(x, tuple):
            return tuple([self._operand(item, side) for item in x])
        if is_special(x):
            raise NotTraced("an operand is a special kind of tensor")
        return self._stand_in(self.input(x, side, x.shape[1:], x.dtype), side == EDGE)


def _terms_of(out: Any) -> Any:
    return tuple(map(_terms_of, out)) if type(out) is tuple else out.term


def region() -> tuple[Any, ...]:
    """It differs inside a custom autograd function, a checkpoint or a transform."""
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(True)
    return torch._C._is_fwd_grad_enabled(), hooks, torch._C._functorch.maybe_current_level()


_SYMBOLS = {torch.SymInt: int, torch.SymFloat: float}
_SETTERS = ("__setitem__", "__set__")
_KEEP_STATISTICS = ("batch_norm", "instance_norm")
_MAY_RETURN_THEIR_INPUT = (
    "detach contiguous positive pos float double half bfloat16 int long bool".split()
)
_EXPONENTS = (-2, -1, -0.5, 0, 0.5, 1, 2, 3, 4, math.inf)


class Kind:
    """What the tracer needs to know of a torch function."""

    def __init__(self, function: Any) -> None:
        raw, self.name = getattr(function, "__name__", ""), name_of(function)
        self.is_in_place = writes_in_place(raw) or raw in _SETTERS
        self.is_random = draws(self.name) or self.name.startswith(DROPOUTS)
        self.keeps_statistics = self.name in _KEEP_STATISTICS
        self.has_effect = self.is_in_place or self.is_random or self.keeps_statistics
        if self.is_in_place and raw not in _SETTERS:
            self.name = self.name.removeprefix("i") if raw.endswith("__") else self.name
            pure = f"__{self.name}__" if raw.endswith("__") else self.name
            function = getattr(Tensor, pure, None) or getattr(torch.nn.functional, pure, function)
        self.function = function
        self.takes_numbers = is_pointwise(self.name, ())
        self.broadcasts = self.takes_numbers or self.name in ("cat", "concat", "stack")
        is_new = self.name in ("linear", "cat", "sum", "mean", "norm", "layer_norm", "matmul")
        self.may_alias = self.name in _MAY_RETURN_THEIR_INPUT or not (self.takes_numbers or is_new)
        self.is_plain = self.takes_numbers and self.name not in DROPOUTS


kind_of = cache(Kind)


def has_effect(function: Any, kwargs: dict[str, Any] | None) -> bool:
    """Whether the call changes a tensor or draws random numbers."""
    is_asked = kwargs and (kwargs.get("inplace") or "out" in kwargs)
    return kind_of(function).has_effect or bool(is_asked)


def as_constant(x: Any) -> Any:
    """A symbol's present value. A compiled call with another is then compiled again."""
    is_symbol = isinstance(x, torch.SymInt | torch.SymFloat)
    return torch.fx.experimental.symbolic_shapes.guard_scalar(x) if is_symbol else x


def is_special(x: Tensor) -> bool:
    """Whether `x` may act unlike a plain tensor. Those of tracers and transforms do not."""
    if has_memory(x):
        return False
    is_ours = isinstance(x, StandIn) or x.layout != torch.strided
    is_traced = is_tracing() and isinstance(x, FakeTensor | FunctionalTensor)
    return is_ours or not (is_traced or (is_transforming() and type(x) is Tensor))


def _rank(values: Any) -> int:
    """The most dimensions of any stand-in among `values`, or 0 if there is none."""
    rank = 0
    for x in values:
        if type(x) is StandIn:
            rank = max(rank, len(x.term.shape) + 1)
        elif isinstance(x, tuple | list):
            rank = max(rank, _rank(x))
    return rank
