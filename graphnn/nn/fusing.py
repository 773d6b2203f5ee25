"""Runs a norm, activations, dropout and a residual in one pass over the nodes."""

from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from graphnn.nn.classic import batch_norm
from graphnn.nn.classic.dropout import Dropout
from graphnn.ops.nodes import rectifier
from graphnn.ops.nodes.normalised_steps import can_normalise, normalised
from graphnn.ops.nodes.pointwise_steps import (
    Step,
    are_constants,
    dropout_step,
    repays_kernel,
    run_steps,
    suits_kernel,
)
from graphnn.runtime.hooks import is_unhooked

Part = Callable[[Any], Any]

_ACTIVATIONS: dict[Any, tuple[str, ...]] = {
    nn.ReLU: ("relu",),
    nn.LeakyReLU: ("leaky_relu", "negative_slope"),
    nn.ELU: ("elu", "alpha"),
    nn.SELU: ("selu",),
    nn.GELU: ("gelu", "approximate"),
    nn.SiLU: ("silu",),
    nn.Softplus: ("softplus", "beta", "threshold"),
    nn.Tanh: ("tanh",),
    nn.Sigmoid: ("sigmoid",),
}
"""The name of each one's step, and the attributes that are its arguments."""

_FUNCTIONS = (*rectifier.RELUS, functional.elu, functional.silu, torch.tanh)
_DROPOUTS = (Dropout, nn.Dropout)
_NORMS = (batch_norm.BatchNorm1d, nn.BatchNorm1d)

NORM_WRAPPERS: set[type] = set()
"""Classes that, on several rows, only call their `module`."""


def fused(x: Any, *parts: Part, plus: Tensor | None = None) -> Any:
    """Calls the parts in turn and adds `plus`, with fewer passes over a large x [N, F] on the CPU.

    A `BatchNorm1d`, the usual activations and dropouts after it, and `plus` become one kernel.
    Any other module or function, and any that has a hook, is called as it is.
    """
    waiting = [*opened(parts)]
    while waiting:
        run = _fusable(x, waiting)
        adds_plus = len(run) == len(waiting) and _is_like(plus, x)
        if run and repays_kernel(x, len(run) + adds_plus):
            x = _in_one_pass(x, run, plus if adds_plus else None)
            waiting, plus = waiting[len(run) :], None if adds_plus else plus
        else:
            x = waiting.pop(0)(x)
    return x if plus is None else x + plus


def opened(parts: Any) -> Iterator[Part]:
    """With the parts of each `Sequential` in its place, and without those that do nothing."""
    for part in parts:
        if type(part) is nn.Sequential and is_unhooked(part):
            yield from opened(part)
        elif not _does_nothing(part):
            yield part


def _does_nothing(part: Any) -> bool:
    is_off = type(part) in _DROPOUTS and not (part.training and part.p)
    return (is_off or type(part) is nn.Identity) and is_unhooked(part)


def _fusable(x: Any, parts: list[Any]) -> list[Any]:
    """The first parts, as many as one kernel can run."""
    if not suits_kernel(x) or getattr(parts[0], "inplace", False):  # the caller would see that
        return []
    first = parts[0]
    norm = first.module if type(first) in NORM_WRAPPERS and is_unhooked(first) else first
    if type(norm) in _NORMS and is_unhooked(norm):
        vectors = norm.running_mean, norm.running_var, norm.weight, norm.bias
        return (
            [norm, *takewhile(_is_step, parts[1:])] if can_normalise(x, vectors, norm.eps) else []
        )
    return [*takewhile(_is_step, parts)]


def _is_step(part: Any) -> bool:
    if type(part) in _DROPOUTS:
        return is_unhooked(part) and are_constants([part.p])
    if type(part) in _ACTIVATIONS:
        return is_unhooked(part) and are_constants(_step_of(part).arguments)
    return any(part is each for each in _FUNCTIONS)


def _is_like(plus: Any, x: Any) -> bool:
    return suits_kernel(plus) and suits_kernel(x) and (plus.shape, plus.dtype) == (x.shape, x.dtype)


def _in_one_pass(x: Tensor, run: list[Any], plus: Tensor | None) -> Tensor:
    if len(run) == 1 and plus is None:  # there is nothing to fuse it with
        is_relu = type(run[0]) is nn.ReLU or run[0] in rectifier.RELUS
        return rectifier.relu(x) if is_relu and rectifier.is_large(x) else run[0](x)
    has_norm = type(run[0]) in _NORMS
    steps = [_step_of(part) for part in run[has_norm:]]
    steps += [] if plus is None else [Step("add", (plus,))]
    return normalised(x, steps, *batch_norm.begin_call(run[0])) if has_norm else run_steps(x, steps)


def _step_of(part: Any) -> Step:
    if type(part) in _DROPOUTS:
        return dropout_step(part.p)
    if not isinstance(part, nn.Module):
        return Step(part.__name__)
    name, *attributes = _ACTIVATIONS[type(part)]
    return Step(name, tuple(getattr(part, each) for each in attributes))
