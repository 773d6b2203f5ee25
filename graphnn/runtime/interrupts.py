"""Holds Ctrl-C back while Numba loads or compiles.

An exception at a random point there is swallowed by LLVM's callbacks, turns into another error,
or leaves Numba half imported for the rest of the process.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module
from types import FrameType, ModuleType

from graphnn.runtime.modes import uncompiled


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Python's handlers of Ctrl-C, and of a request to end, run after the block."""
    with ExitStack() as afterwards:
        if threading.current_thread() is threading.main_thread():  # handlers run in no other
            for number in (signal.SIGINT, signal.SIGTERM):
                afterwards.enter_context(_held_back(number))
        yield


@uncompiled
@cache
def import_whole(name: str) -> ModuleType:
    """Import a module of kernels on first use. Numba or Triton loads with it."""
    with uninterrupted():
        return import_module(name)


@contextmanager
def _held_back(number: int) -> Iterator[None]:
    handler = signal.getsignal(number)
    if not callable(handler):  # the system deals with it, and raises nothing
        yield
        return
    arrivals: list[FrameType | None] = []
    signal.signal(number, lambda _, frame: arrivals.append(frame))
    try:
        yield
    finally:
        signal.signal(number, handler)
        if arrivals:
            handler(number, arrivals[0])
