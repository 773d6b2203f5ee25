"""The choice between torch's dense operators, our kernels and plain gather and scatter."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch

from graphnn.graph import Graph
from graphnn.kernels.devices import VERSIONS
from graphnn.runtime.modes import is_exporting_onnx

BACKENDS = ("auto", "sparse", "reference")
WALK = "walk"
"""The route that `receptive_field` takes: every edge carries a gradient, and nothing else does."""

Observer = Callable[[Graph, Any, Any, str, str], None]
"""Takes the graph, message, reduction, route and detail of each call."""


class _Choice(threading.local):
    def __init__(self) -> None:
        self.name = "auto"
        self.observer: Observer | None = None


choice = _Choice()


def backend(name: str) -> AbstractContextManager[None]:
    """Choose the route for calls made in this thread.

    "sparse" is the Numba and Triton kernels, and "reference" is plain torch gather and scatter.
    "auto" is the fastest, which on an unedited structured graph is torch's dense operator.
    A device without kernels takes the reference route in their place.
    """
    if name not in BACKENDS:
        raise ValueError(f"unknown backend {name!r}; choose from {', '.join(BACKENDS)}")
    return choosing("name", name)


@contextmanager
def choosing(field: str, value: Any) -> Iterator[None]:
    previous = getattr(choice, field)
    setattr(choice, field, value)
    try:
        yield
    finally:
        setattr(choice, field, previous)


def use_kernels(device: torch.device) -> bool:
    """Whether work on `device` that is not dense takes the sparse route."""
    if is_exporting_onnx():
        return False
    return choice.name != "reference" and device.type in VERSIONS


def note(graph: Graph, message: Any, reduce: Any, route: str, detail: str = "") -> None:
    """Tell `explain` of a call and its route, such as "dense", "fused" or "traced"."""
    if choice.observer is not None:
        choice.observer(graph, message, reduce, route, detail)
