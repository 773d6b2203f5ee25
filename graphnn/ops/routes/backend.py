"""The choice between torch's dense operators, our kernels and plain gather and scatter."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch
from torch._C import _current_graph_task_id as _backward_pass
from torch.compiler import is_dynamo_compiling

from graphnn.graph import Graph
from graphnn.kernels.devices import VERSIONS
from graphnn.runtime.modes import PLAIN_TORCH, needs_plain_torch
from graphnn.runtime.recomputation import Carrier

BACKENDS = ("auto", "sparse", "reference")
HAS_OPERATOR = "torch has an operator for this graph"
NO_OPERATOR = "torch has no operator that does this"
COSTS_LESS = "so many edges are present that torch's operator costs less"
WALK = "walk"
"""The route that `receptive_field` takes: every edge carries a gradient, and nothing else does."""


@dataclass
class Report:
    """What `explain` is told of one call."""

    graph: Graph | None  # None where another library's code ran
    message: Any
    reduction: str
    route: str = ""  # "dense", "sparse" or "reference"
    how: str = ""
    declined: dict[str, str] = field(default_factory=dict)  # the reason of each earlier route


Observer = Callable[[Report], None]


class _Choice(NamedTuple):
    name: str
    backward_pass: int  # the one in which it was made, or -1
    carrier: Carrier | None


class _Thread(threading.local):
    def __init__(self) -> None:
        self.choice: _Choice | None = None
        self.observer: Observer | None = None


_thread = _Thread()


def backend(name: str) -> AbstractContextManager[None]:
    """Choose the route for calls made in this thread, and for their backward passes on any.

    "sparse" is the Numba and Triton kernels, and "reference" is plain torch gather and scatter.
    "auto" is the fastest, which on an unedited structured graph is torch's dense operator.
    A device without kernels takes the reference route in their place.
    """
    if name not in BACKENDS:
        raise ValueError(f"unknown backend {name!r}; choose from {', '.join(BACKENDS)}")
    return taking_route(name)


@contextmanager
def taking_route(name: str) -> Iterator[None]:
    previous = _thread.choice
    if is_dynamo_compiling():
        _thread.choice = _Choice(name, -1, None)
    else:
        _thread.choice = _Choice(name, _backward_pass(), Carrier(partial(taking_route, name)))
    try:
        yield
    finally:
        _thread.choice = previous


@contextmanager
def observing(observer: Observer | None) -> Iterator[None]:
    previous, _thread.observer = _thread.observer, observer
    try:
        yield
    finally:
        _thread.observer = previous


def chosen() -> str:
    """The backend in force, or WALK. Whatever computes this call again will get the same."""
    choice = _thread.choice
    if choice is None:
        return "auto"
    if not is_dynamo_compiling() and choice.carrier is not None:
        if choice.backward_pass != _backward_pass():
            return "auto"  # a forward pass with a choice of its own would have brought it along
        choice.carrier.carry()
    return choice.name


def use_kernels(device: torch.device) -> bool:
    """Whether work on `device` that is not dense takes the sparse route."""
    if needs_plain_torch():
        return False
    return chosen() != "reference" and device.type in VERSIONS


def has_kernels(device: torch.device, mode: str) -> bool:
    return device.type in VERSIONS and mode != PLAIN_TORCH


def observer() -> Observer | None:
    return _thread.observer


def note(graph: Graph | None, message: Any, reduction: str, route: str, how: str) -> None:
    """Tell `explain` of a call that does not go through the table."""
    if _thread.observer is not None:
        _thread.observer(Report(graph, message, reduction, route, how))


def note_dense(graph: Graph, message: Any, reduction: str) -> None:
    note(graph, message, reduction, "dense", HAS_OPERATOR)


def note_sweep(graph: Graph, step: Any, reduction: str) -> None:
    if _thread.observer is not None:
        route = "sparse" if use_kernels(graph.device) else "reference"
        note(graph, step, reduction, route, "swept level by level")
