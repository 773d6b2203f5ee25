"""A traced message: torch calls on inputs. Equal calls are one object, and so a key."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import _disable_current_modes

from graphnn.ops.nodes.projection import project

SRC, DST, EDGE, RANDOM = 1, 2, 4, 8
_MODULES = ("torch", "torch._tensor", "torch.functional", "torch.nn.functional", "_operator")


class NotTraced(BaseException):
    """The message must run as written. A message's own `except Exception` must not catch this."""


class NotFused(Exception):
    """Names the operation that no kernel has."""


@contextmanager
def plain_torch() -> Iterator[None]:
    """For work on blank tensors, which no tracer, transform or mode of the caller's should see."""
    with _disable_current_modes(), torch._C.DisableTorchFunction(), torch._C._DisableFuncTorch():
        yield


class Term:
    """An input, or a call. `side` says whose rows it depends on; with none, it has no rows.

    `shape` is that of one row, or None for a Python number. A call with several results has a
    tuple of shapes and of types.
    """

    def __init__(
        self,
        side: int,
        shape: Any,
        dtype: Any,
        position: int = -1,
        function: Any = None,
        args: tuple[Any, ...] = (),
        kwargs: tuple[Any, ...] = (),
    ) -> None:
        self.side, self.shape, self.dtype, self.position = side, shape, dtype, position
        self.function, self.args, self.kwargs = function, args, kwargs
        self.name = "input" if function is None else name_of(function)
        # Where to try it on blank tensors. Autocast has other rules for each kind of device.
        self.device: Any = next((each.device for each in self.operands()), "cpu")

    def operands(self) -> list["Term"]:
        return list(terms_in((self.args, self.kwargs)))


class Slice(NamedTuple):
    """A `slice` that can be hashed."""

    start: Any
    stop: Any
    step: Any


def name_of(function: Any) -> str:
    """Another library's function gets its full name, so that it is not taken for torch's."""
    name = getattr(function, "__name__", repr(function))
    if name == "__get__":  # a property
        name = function.__self__.__name__
    module = getattr(function, "__module__", None) or "torch"  # a tensor's methods have none
    is_known = module in _MODULES or module.startswith("torch._C.")
    return name.strip("_") if is_known else f"{module}.{name}"


def terms_in(value: Any) -> Iterator[Term]:
    if isinstance(value, Term):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from terms_in(item)


def replaced(value: Any, replace: Callable[[Term], Any]) -> Any:
    if type(value) is Term:
        return replace(value)
    return tuple([replaced(item, replace) for item in value]) if type(value) is tuple else value


def call(function: Any, args: Any, kwargs: Any, value_of: Callable[[Term], Any]) -> Any:
    options = {key: _real(value, value_of) for key, value in kwargs}
    return function(*[_real(value, value_of) for value in args], **options)


def _real(value: Any, value_of: Callable[[Term], Any]) -> Any:
    if type(value) is Term:
        return value_of(value)
    if type(value) is Slice:
        return slice(*value)
    return tuple([_real(item, value_of) for item in value]) if type(value) is tuple else value


def evaluate(term: Term, inputs: Any, known: dict[Term, Any]) -> Any:
    """The value of `term` by torch. `known` holds the values so far, and gains more."""
    if term not in known:
        if term.function is None:
            return inputs[term.position]
        known[term] = applied(term, lambda each: evaluate(each, inputs, known))
    return known[term]


def applied(term: Term, value_of: Callable[[Term], Any]) -> Any:
    """The term's call, on the values of its operands."""
    is_linear = term.function is torch.nn.functional.linear and not term.kwargs
    return call(project if is_linear else term.function, term.args, term.kwargs, value_of)


def parts_of(roots: Any, is_leaf: Callable[[Term], bool] = lambda term: False) -> list[Term]:
    """Every term that `roots` need, each after its operands, without looking inside a leaf."""
    found: dict[Term, None] = {}

    def visit(term: Term) -> None:
        if term not in found:
            for operand in () if is_leaf(term) else term.operands():
                visit(operand)
            found[term] = None

    for root in terms_in(roots):
        visit(root)
    return list(found)
