"""Tensors on their way to a new process."""

import weakref
from multiprocessing.context import get_spawning_popen

from torch import Tensor


def kept_for_child[T: Tensor | None](fresh: T) -> T:
    """A tensor that `__reduce__` has just made, kept alive if a process is being started with it.

    torch sends a tensor as a file descriptor, which closes when the tensor is freed. That would
    be when the pickling ends, before a spawned `DataLoader` worker has been given it.
    """
    if (child := get_spawning_popen()) is not None:
        weakref.finalize(child, lambda _: None, fresh)
    return fresh
