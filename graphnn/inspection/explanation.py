"""What each layer of a model is, and the route that it takes."""

from typing import Any, NamedTuple

import torch
from torch.nn import Module

from graphnn import nn
from graphnn.graph import Graph
from graphnn.inspection.watching import watching
from graphnn.ops.following import AttentionCalls
from graphnn.ops.routes.backend import Report, observing
from graphnn.ops.tracing.stand_in import StandIn
from graphnn.runtime import html


class Step(NamedTuple):
    """One round of message passing. A module that passes none has just its `layer` and `why`."""

    layer: str
    graph: str
    message: str
    reduction: str
    route: str
    why: str
    declined: str = ""  # why each route before it did not take the call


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
    labels: dict[int, str] = {}

    def enter(name: str, module: Module, arguments: Any) -> None:
        kind = type(module).__name__
        running.append(f"{name} ({kind})" if name else kind)
        labels[id(module)] = running[-1]
        first_steps.append(len(steps))

    def leave(name: str, module: Module, out: Any) -> None:
        label, first = running.pop(), first_steps.pop()
        is_in_message = isinstance(out, StandIn)
        if is_in_message or any(_is_told(step, label, module) for step in steps[first:]):
            return
        if _is_unconverted(module):
            why = f"not converted, so it runs as it is: {type(module).__module__}"
            steps.insert(first, Step(label, "", "", "", "torch", why))
        elif next(module.children(), None) is None:
            steps.append(Step(label, "", "", "", "", "plain torch, with no message passing"))

    def observe(report: Report) -> None:
        message = getattr(report.message, "__name__", type(report.message).__name__).strip("_")
        graph = "" if report.graph is None else repr(report.graph)
        facts = graph, message, report.reduction, report.route, report.how
        # A PyG layer's messages are reduced while its aggregation module runs.
        owner = getattr(report.message, "__self__", None)
        layer = labels.get(id(owner)) if hasattr(owner, "propagate") else None
        steps.append(Step(layer or running[-1], *facts, _reasons(report.declined)))

    with watching(model, enter, leave), observing(observe), AttentionCalls(), torch.no_grad():
        model(*inputs, **options)
    return Explanation(steps)


def _is_told(step: Step, label: str, module: Module) -> bool:
    """Whether a step that was taken during a module says what the module did."""
    return bool(step.route) and (step.layer == label or next(module.children(), None) is None)


def graphs_of(model: Any, *inputs: Any) -> list[Graph]:
    """The graph of each round of message passing in `model(*inputs)`."""
    reports: list[Report] = []
    noting = observing(reports.append)
    with watching(model, lambda *_: None, lambda *_: None), noting, torch.no_grad():
        model(*inputs)
    return [report.graph for report in reports if report.graph is not None]


def _reasons(declined: dict[str, str]) -> str:
    """Routes that have the same reason are named together."""
    routes: dict[str, list[str]] = {}
    for route, reason in declined.items():
        routes.setdefault(reason, []).append(route)
    return "; ".join(f"{', '.join(names)}: {reason}" for reason, names in routes.items())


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
