"""The choice between our kernels and plain torch."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from graphnn.kernels.devices import VERSIONS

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


def use_kernels(device: torch.device) -> bool:
    """Whether work on `device` takes the sparse route."""
    return _choice.name != "reference" and device.type in VERSIONS
