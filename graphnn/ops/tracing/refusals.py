"""Remembers the messages that cannot be traced, since each try runs part of one a second time.

Only a call that goes on to succeed counts, and only for calls like it.
"""

import gc
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from torch.nn import Module

from graphnn.ops.layouts import each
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
    if not _REFUSALS or is_saving_by_hooks():
        return ""
    owner, code = _identity(message)
    known = _REFUSALS.get(owner)
    refusal = known and known.get(_circumstances(owner, code, operands))
    if not refusal or refusal.calls % CALLS_PER_ROUND < TRIES:
        return ""
    refusal.calls += 1
    return refusal.why


def remember(message: Any, operands: tuple[Any, ...], why: str) -> None:
    owner, code = _identity(message)
    known = _REFUSALS.setdefault(owner, {})
    known.setdefault(_circumstances(owner, code, operands), _Refusal(why)).calls += 1


def forget(message: Any, operands: tuple[Any, ...]) -> None:
    """For a call that was traced after all, or that was the caller's error."""
    if _REFUSALS:
        owner, code = _identity(message)
        if known := _REFUSALS.get(owner):
            known.pop(_circumstances(owner, code, operands), None)
            if not known:
                del _REFUSALS[owner]


def _identity(message: Any) -> tuple[Any, Any]:
    """The module that a message belongs to, or else its code; and its code."""
    function = getattr(message, "func", message)
    code = getattr(function, "__code__", None) or type(function)
    owner = getattr(function, "__self__", function)
    if not isinstance(owner, Module):
        held = gc.get_referents(*(getattr(function, "__closure__", None) or ()))
        owner = next((item for item in held if isinstance(item, Module)), code)
    return owner, code


def _circumstances(owner: Any, code: Any, operands: tuple[Any, ...]) -> tuple[Any, ...]:
    """What may send a message down another branch: its operands, and flags such as `training`."""
    modules = owner.modules() if isinstance(owner, Module) else ()
    flags = [value for module in modules for value in vars(module).values() if type(value) is bool]
    return id(code), each(lambda x: (x.shape[1:], x.dtype), operands), *flags
