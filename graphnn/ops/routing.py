"""The choice between our kernels and plain torch."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor

from graphnn.kernels.devices import has_kernels

BACKENDS = ("auto", "sparse", "reference")


class _Choice(threading.local):
    def __init__(self) -> None:
        self.name = "auto"


_choice = _Choice()


@contextmanager
def backend(name: str) -> Iterator[None]:
    """Choose the route for calls made in this thread.

    "sparse" is the Numba and Triton kernels, "reference" is plain torch gather and scatter,
    and "auto" is the fastest. A device without kernels always takes the reference route.
    """
    if name not in BACKENDS:
        raise ValueError(f"unknown backend {name!r}; choose from {', '.join(BACKENDS)}")
    previous, _choice.name = _choice.name, name
    try:
        yield
    finally:
        _choice.name = previous


def use_kernels(tensor: Tensor) -> bool:
    """Whether work on the device of `tensor` takes the sparse route."""
    return _choice.name != "reference" and has_kernels(tensor)
