"""Takes a setting of the forward pass along to where that pass is computed again.

A checkpoint runs its function a second time in the backward pass: perhaps on another thread, and
after our `with` blocks have ended. torch restores only its own settings there.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any
from weakref import WeakMethod, WeakSet

import torch
from torch._C import _autograd
from torch.autograd.function import Function, FunctionCtx
from torch.overrides import TorchFunctionMode

from graphnn.runtime.modes import uncompiled

Restore = Callable[[], AbstractContextManager[Any]]


class Carrier:
    """Made when a setting begins. `restore()` is a context in which that setting holds again."""

    def __init__(self, restore: Restore) -> None:
        self._restore = restore
        # What is open now encloses the setting, and so will make it again by itself.
        regions = _open_regions()
        self._served = WeakSet(region for region in regions if region is not None)
        self._hidden = regions.count(None)

    def carry(self) -> bool:
        """Call this where the setting is used. It returns whether every recomputation gets it."""
        regions = _open_regions()
        for region in regions:
            if region is not None and region not in self._served:
                self._served.add(region)
                _recompute_within(self._restore, region)
        return regions.count(None) == self._hidden


class CarriedMode(TorchFunctionMode):
    """A mode with a `carrier`, for one that changes what a function computes or saves."""

    def __init__(self) -> None:
        self.carrier = Carrier(type(self))


@uncompiled
def is_saving_by_hooks() -> bool:
    """Whether a checkpoint may be counting the saved tensors, which must not depend on history."""
    return _autograd._top_saved_tensors_default_hooks(True) is not None


@uncompiled
def _open_regions() -> list[Any]:
    """All that is running now and may run again. None stands for one that cannot be reached."""
    # Only inference mode and an autograd function's forward switch forward derivatives off.
    is_in_function = not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
    functions = _open_functions() if is_in_function else []
    return functions + _open_checkpoints() if is_saving_by_hooks() else functions


def _open_functions() -> list[FunctionCtx | None]:
    """The `ctx` of each running autograd function. A reentrant checkpoint is one of them."""
    found, frame = [], sys._getframe()
    while (caller := frame.f_back) is not None:
        if _is_forward(frame.f_code):
            found.append(_context_in(frame))
        frame = caller
    return found or [None]  # one is running, though its forward may be no Python function


@lru_cache(maxsize=1024)
def _is_forward(code: CodeType) -> bool:
    """Whether an autograd function has this code. Its caller is in C++, and leaves no frame."""
    forwards = (inspect.unwrap(kind.forward) for kind in _descendants(Function))
    return any(getattr(forward, "__code__", None) == code for forward in forwards)


def _descendants(parent: type[Function]) -> Iterator[type[Function]]:
    for child in parent.__subclasses__():
        yield child
        yield from _descendants(child)


def _context_in(forward: FrameType) -> FunctionCtx | None:
    names, rest, _, values = inspect.getargvalues(forward)
    arguments = [values.get(name) for name in names] or values.get(rest or "", ())
    return arguments[0] if arguments and isinstance(arguments[0], FunctionCtx) else None


def _open_checkpoints() -> list[Any]:
    """The record that each non-reentrant checkpoint keeps, which only its hooks refer to."""
    stack = []
    while hooks := _autograd._top_saved_tensors_default_hooks(True):  # torch shows only the top
        stack.append(hooks)
        _autograd._pop_saved_tensors_default_hooks()
    for hooks in reversed(stack):
        _autograd._push_saved_tensors_default_hooks(*hooks)
    return [
        inspect.getclosurevars(pack).nonlocals["frame"]
        for pack, _ in stack
        if getattr(pack, "__qualname__", "").startswith("_checkpoint_hook.")
    ]


def _recompute_within(restore: Restore, region: Any) -> None:
    name = "apply" if isinstance(region, FunctionCtx) else "recompute_fn"
    run = getattr(region, name)
    # A method refers to its region, and that cycle would keep the saved tensors alive.
    find = WeakMethod(run) if inspect.ismethod(run) else lambda: run

    def restored(*arguments: Any) -> Any:
        with restore():
            return find()(*arguments)  # type: ignore[misc]

    setattr(region, name, restored)
