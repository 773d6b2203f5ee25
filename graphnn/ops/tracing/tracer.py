"""Runs a message on stand-ins, through torch's `__torch_function__` protocol.

It does so at every call, so nothing that the message reads can go stale. The tensors and numbers
that it captures become inputs, and are not part of the trace.
"""

import math
import operator
import sys
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.overrides import TorchFunctionMode

from graphnn.ops.pointwise import is_pointwise, writes_in_place
from graphnn.ops.tracing.rowwise import DROPOUTS, draws, input_at, item_of, term_of
from graphnn.ops.tracing.terms import DST, EDGE, SRC, NotTraced, Slice, Term, name_of, plain_torch
from graphnn.runtime.modes import has_memory, is_tracing, is_transforming, setting

_NOTHING = torch.empty(0, device="meta")


class StandIn(Tensor):
    """Takes the place of a tensor with a row for each edge."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    term: Term
    owner: "Trace"
    is_aliased = False  # with a view or with the caller, so that a change in place would spread

    @property
    def shape(self) -> torch.Size:  # type: ignore[override]
        return torch.Size((self.owner.num_edges, *self.term.shape))

    @property
    def dtype(self) -> torch.dtype:  # type: ignore[override]
        return self.term.dtype

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return self.owner.device

    layout, is_sparse, is_nested = torch.strided, False, False
    is_cpu = property(lambda self: self.device.type == "cpu")  # type: ignore[assignment]
    is_cuda = property(lambda self: self.device.type == "cuda")  # type: ignore[assignment]

    def is_floating_point(self) -> bool:
        return self.term.dtype.is_floating_point

    def dim(self) -> int:
        return len(self.term.shape) + 1

    ndim = property(dim)  # type: ignore[assignment]

    def size(self, dim: int | None = None) -> Any:  # type: ignore[override]
        return self.shape if dim is None else self.shape[dim]

    def __len__(self) -> int:
        return self.owner.num_edges

    def become(self, value: Tensor) -> None:
        """Turn into a copy of `value`, for a message that has kept this."""
        from torch.fx.experimental import proxy_tensor  # which is slow to load

        if (recorder := proxy_tensor.get_proxy_mode()) is None:
            torch.utils.swap_tensors(self, value.clone())
            return
        # A tracer knows its tensors by identity, and so they cannot be swapped.
        proxy = proxy_tensor.get_proxy_slot(value.clone(), recorder.tracer)
        with plain_torch():
            if isinstance(value, FakeTensor):
                blank = torch.empty(value.shape, dtype=value.dtype, device="meta")
                twin: Tensor = FakeTensor(value.fake_mode, blank, value.device)
            else:
                twin = value.clone()
        torch.utils.swap_tensors(self, twin)
        proxy_tensor.set_proxy_slot(self, recorder.tracer, proxy)


class Trace(TorchFunctionMode):
    """`result` is a term or a tuple of them, over `inputs`."""

    def __init__(self, num_edges: int, device: torch.device) -> None:
        self.num_edges, self.device, self.has_grad = num_edges, device, torch.is_grad_enabled()
        self.setting = setting(device)
        self.blank_device = "cpu" if self.setting[1] is None else device
        self.inputs: list[Any] = []
        self.made: list[StandIn] = []
        self.result: Any = None

    def run(self, message: Any, src: Any, dst: Any, edge: Any) -> None:
        operands = self._operand(src, SRC), self._operand(dst, DST), self._operand(edge, EDGE)
        with self:
            self.result = self._result(message(*operands))

    def escaped(self) -> list[StandIn]:
        """The stand-ins that the message has kept somewhere."""
        made, self.made = self.made, []
        kept = []
        while made:
            each = made.pop()
            if sys.getrefcount(each) > _UNSHARED:
                kept.append(each)
        return kept

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kind = _kind_of(function)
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

    def _normalised(self, kind: "_Kind", args: Any, kwargs: Any, target: Any) -> Any:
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

    def _term(self, x: Any, rank: int, kind: "_Kind") -> Any:
        found = type(x)
        if found is StandIn:
            if x.owner is not self:
                raise NotTraced("it uses a value from another message")
            return x.term
        if found is torch.SymInt or found is torch.SymFloat:
            return self._term(as_constant(x), rank, kind)
        if found is float or (found is int and kind.takes_numbers):
            return (
                x
                if kind.name.endswith(("pow", "norm")) and x in _EXPONENTS
                else self._input(x, 0, None, found)
            )
        if isinstance(x, Tensor):
            if _is_special(x) or (x.device != self.device and x.dim()):
                raise NotTraced(f"{kind.name} takes a special tensor, or one on another device")
            if kind.broadcasts and x.dim() >= rank and self._is_num_edges(x.shape[0]):
                return self._input(x, EDGE, x.shape[1:], x.dtype)
            return self._input(x, 0, x.shape, x.dtype)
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

    def _input(self, value: Any, side: int, shape: Any, dtype: Any) -> Term:
        self.inputs.append(value)
        row = None if shape is None else (*map(int, shape),)
        return input_at(len(self.inputs) - 1, side, row, dtype, self.setting, self.blank_device)

    def _stand_in(self, term: Term, is_aliased: bool) -> StandIn:
        # It requires a gradient so that a custom autograd function cannot pass it on unseen.
        made: Any = Tensor._make_subclass(StandIn, _NOTHING, self.has_grad)
        made.term, made.owner, made.is_aliased = term, self, is_aliased
        self.made.append(made)
        return made

    def _operand(self, x: Any, side: int) -> Any:
        if x is None:
            return None
        if isinstance(x, tuple):
            return tuple([self._operand(item, side) for item in x])
        if _is_special(x):
            raise NotTraced("an operand is a special kind of tensor")
        return self._stand_in(self._input(x, side, x.shape[1:], x.dtype), side == EDGE)

    def _result(self, out: Any) -> Any:
        if type(out) is tuple:
            return tuple(map(self._result, out))
        if type(out) is not StandIn or out.owner is not self:
            raise NotTraced("its result does not come from its operands")
        return out.term


_SETTERS = ("__setitem__", "__set__")
_KEEP_STATISTICS = ("batch_norm", "instance_norm")
_MAY_RETURN_THEIR_INPUT = (
    "detach contiguous positive pos float double half bfloat16 int long bool".split()
)
_EXPONENTS = (-2, -1, -0.5, 0, 0.5, 1, 2, 3, 4, math.inf)


class _Kind:
    """What the tracer needs to know of a torch function."""

    def __init__(self, function: Any) -> None:
        raw, self.name = getattr(function, "__name__", ""), name_of(function)
        self.is_in_place = writes_in_place(raw) or raw in _SETTERS
        is_drawn = draws(self.name) or self.name.startswith(DROPOUTS)
        self.has_effect = self.is_in_place or is_drawn or self.name in _KEEP_STATISTICS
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


_kind_of = cache(_Kind)


def has_effect(function: Any, kwargs: dict[str, Any] | None) -> bool:
    """Whether the call changes a tensor or draws random numbers."""
    is_asked = kwargs and (kwargs.get("inplace") or "out" in kwargs)
    return _kind_of(function).has_effect or bool(is_asked)


def as_constant(x: Any) -> Any:
    """A symbol's present value. A compiled call with another is then compiled again."""
    is_symbol = isinstance(x, torch.SymInt | torch.SymFloat)
    return torch.fx.experimental.symbolic_shapes.guard_scalar(x) if is_symbol else x


def _is_special(x: Tensor) -> bool:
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


def _count_unshared() -> int:
    """The reference count of an object that only a local name holds, on this interpreter."""
    each = object()
    return sys.getrefcount(each)


_UNSHARED = _count_unshared()
