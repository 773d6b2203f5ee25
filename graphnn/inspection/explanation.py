"""What each layer of a model is, and the route that it takes."""

from typing import Any, NamedTuple

import torch
from torch.nn import Module

from graphnn import nn
from graphnn.graph import Graph
from graphnn.graph.levels import Packed
from graphnn.graph.structured.bands import Band, Structured
from graphnn.inspection.watching import watching
from graphnn.ops import Softmax
from graphnn.ops.routes.backend import chosen, observing, use_kernels
from graphnn.ops.tracing.tracer import StandIn
from graphnn.runtime import html


class Step(NamedTuple):
    """One round of message passing. A module that passes none has just its `layer` and `why`."""

    layer: str
    graph: str
    message: str
    reduction: str
    route: str
    why: str


class Explanation(tuple[Step, ...]):
    """The steps of a call in order. It prints as a table."""

    def __repr__(self) -> str:
        rows = [Step(*Step._fields), *self]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def _repr_html_(self) -> str:
        return html.table(Step._fields, self)


def explain(model: Any, *inputs: Any, **options: Any) -> Explanation:
    """The graph, message, reduction and route of each layer in `model(*inputs, **options)`.

    The model runs once, in evaluation mode and without gradients, and is left as it was. It may
    also be a function.
    """
    steps: list[Step] = []
    running = [getattr(model, "__name__", "model")]
    first_steps: list[int] = []

    def enter(name: str, module: Module, arguments: Any) -> None:
        kind = type(module).__name__
        running.append(f"{name} ({kind})" if name else kind)
        first_steps.append(len(steps))

    def leave(name: str, module: Module, out: Any) -> None:
        label, first = running.pop(), first_steps.pop()
        is_in_message = isinstance(out, StandIn)
        if is_in_message or any(step.layer == label and step.graph for step in steps[first:]):
            return
        if _is_unconverted(module):
            why = f"not converted, so it runs as it is: {type(module).__module__}"
            steps.insert(first, Step(label, "", "", "", "torch", why))
        elif next(module.children(), None) is None:
            steps.append(Step(label, "", "", "", "", "plain torch, with no message passing"))

    def observe(graph: Graph, message: Any, reduce: Any, route: str, detail: str) -> None:
        name = getattr(message, "__name__", type(message).__name__).strip("_")
        reduction = "softmax" if isinstance(reduce, Softmax) else reduce or "the step's own"
        steps.append(Step(running[-1], repr(graph), name, reduction, *_route(graph, route, detail)))

    with watching(model, enter, leave), observing(observe), torch.no_grad():
        model(*inputs, **options)
    return Explanation(steps)


def graphs_of(model: Any, *inputs: Any) -> list[Graph]:
    """The graph of each round of message passing in `model(*inputs)`."""
    graphs: list[Graph] = []
    noting = observing(lambda graph, *_: graphs.append(graph))
    with watching(model, lambda *_: None, lambda *_: None), noting, torch.no_grad():
        model(*inputs)
    return graphs


_CLASSIC = tuple(getattr(torch.nn, name) for name in nn.__all__ if hasattr(torch.nn, name))


def _is_unconverted(module: Module) -> bool:
    """Whether a module of another library did a layer's work."""
    if hasattr(module, "propagate"):
        return True
    is_update = isinstance(
        module, torch.nn.Dropout | torch.nn.modules.linear.NonDynamicallyQuantizableLinear
    )
    is_ours = type(module).__module__.startswith("graphnn.")
    return isinstance(module, _CLASSIC) and not (is_ours or is_update)


def _route(graph: Graph, route: str, detail: str) -> tuple[str, str]:
    grids = graph.grids
    if isinstance(graph, Band):
        is_unedited = graph.is_complete or graph.is_causal or graph.is_chain
    else:
        is_unedited = isinstance(graph, Packed) or (grids is not None and not grids[0].is_edited)
    if route == "dense":
        is_masked = not isinstance(graph, Structured) or (grids is not None and grids[0].is_masked)
        if is_unedited or (grids is not None and not is_masked):
            return "dense", "torch has an operator for this graph"
        return "dense", "so many edges are present that torch's operator costs less"
    if route == "few edges":
        return "reference", "there are so few edges that plain torch costs less than a kernel"
    how = {
        "fused": "one fused kernel",
        "edgewise": "the message runs as written, with a row per edge",
        "traced": detail,
        "sweep": "swept level by level",
    }[route]
    taken = "sparse" if use_kernels(graph.device) else "reference"
    if chosen() != "auto":
        return taken, f"backend {chosen()!r} was chosen; {how}"
    if taken == "reference":
        return taken, f"there are no kernels for {graph.device.type}"
    return taken, f"no dense operator {'does this' if is_unedited else 'would cost less'}; {how}"
