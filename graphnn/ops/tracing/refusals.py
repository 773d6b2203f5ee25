"""Remembers the messages that cannot be traced, since each try costs time.

Only a call that goes on to succeed counts, and only for calls like it.
"""

import gc
from dataclasses import dataclass
from functools import partial
from inspect import isroutine
from typing import Any
from weakref import WeakKeyDictionary

from torch.nn import Module

from graphnn.ops.sites.layouts import each
from graphnn.runtime.modes import is_tracing
from graphnn.runtime.recomputation import is_saving_by_hooks

TRIES = 2  # the first may only have initialised a lazy module
CALLS_PER_ROUND = 100  # of tries: the obstacle may have been for a while, as logging is


@dataclass
class _Refusal:
    why: str
    calls: int = 0


_REFUSALS: "WeakKeyDictionary[Any, dict[Any, _Refusal]]" = WeakKeyDictionary()


def recalled(message: Any, operands: tuple[Any, ...]) -> str:
    """Why this call need not be traced, or nothing if it should be tried."""
    known = _REFUSALS.get(_owner(message)) if _REFUSALS else None
    if not known or is_saving_by_hooks() or is_tracing():
        return ""
    refusal = known.get(_circumstances(message, operands))
    if refusal is None or refusal.calls % CALLS_PER_ROUND < TRIES:
        return ""
    refusal.calls += 1
    return refusal.why


def remember(message: Any, operands: tuple[Any, ...], why: str) -> None:
    if is_tracing():  # that happens once, and its sizes may be symbols
        return
    known = _REFUSALS.setdefault(_owner(message), {})
    known.setdefault(_circumstances(message, operands), _Refusal(why)).calls += 1


def forget(message: Any, operands: tuple[Any, ...]) -> None:
    """For a call that was traced after all, or that was the caller's error."""
    if _REFUSALS and not is_tracing() and (known := _REFUSALS.get(_owner(message))):
        known.pop(_circumstances(message, operands), None)


def _parts(message: Any) -> list[Any]:
    """The message's function, and then what is bound to it or captured by it."""
    if isinstance(message, partial):
        return [*_parts(message.func), *message.args, *message.keywords.values()]
    captured = gc.get_referents(*(getattr(message, "__closure__", None) or ()))
    defaults = getattr(message, "__defaults__", None) or ()
    return [message, getattr(message, "__self__", None), *captured, *defaults]


def _owner(message: Any) -> Any:
    """What a refusal lasts as long as: the message's module, or else its code."""
    parts = _parts(message)
    code = getattr(parts[0], "__code__", type(parts[0]))
    return next((part for part in parts if isinstance(part, Module)), code)


def _circumstances(message: Any, operands: tuple[Any, ...]) -> tuple[Any, ...]:
    """What may send a message another way: operands, functions, and flags such as `training`."""
    parts = _parts(message)
    modules = [module for part in parts if isinstance(part, Module) for module in part.modules()]
    attributes = [value for module in modules for value in vars(module).values()]
    flags = [value for value in parts + attributes if type(value) is bool]
    functions = [id(getattr(part, "__code__", part)) for part in parts if isroutine(part)]
    return each(lambda x: (x.shape[1:], x.dtype), operands), *flags, *functions
