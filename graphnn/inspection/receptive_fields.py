"""The input nodes that can reach an output node.

A backward pass is message passing on the reversed graphs, and NaN survives any weight. So a NaN
gradient, sent back from one node, marks every node that has a path to it.
"""

import math
import re
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from graphnn.inspection.watching import watching
from graphnn.nn.classic.on_edges import SparseLinear
from graphnn.nn.graph.base import GraphLayer
from graphnn.ops import Signal
from graphnn.ops.routes.backend import WALK, taking_route
from graphnn.runtime.recomputation import CarriedMode

# Pointwise derivatives that select instead of multiplying, and so would stop a NaN.
_GATES = re.compile(r"relu6?|threshold|hard\w+|softshrink|clamp\w*|clip|maximum|minimum")
_WINNERS = re.compile(r"\w*max_pool\w*|a?max|a?min")
_SEQUENCE_LAYERS = (torch.nn.RNNBase, torch.nn.MultiheadAttention)


def receptive_field(model: Any, x: Any, node: Any, *inputs: Any, **options: Any) -> Tensor:
    """Which nodes of `x` have a path to `node` in `model(x, *inputs, **options)`.

    It depends on the layers' graphs, not on the weights. The first layer says what the nodes
    are: the sites of an image, the steps of a sequence or the rows of a graph. In an MLP they
    are the features.

    Args:
        node: an output node, such as `(row, column)` or an index. If the output has lost the
            input's axes, as logits have, it is an index along the last axis.

    Returns:
        A bool tensor over the input's nodes, such as [H, W] or [N].
    """
    is_signal = isinstance(x, Signal)
    values = x.dense() if is_signal else x
    if not isinstance(values, Tensor) or not values.is_floating_point():
        raise TypeError(
            "x must be a float tensor or a Signal; for token ids, pass their embeddings"
        )
    found: list[tuple[int, ...]] = []

    def enter(name: str, module: Module, arguments: Any) -> None:
        if axes := _node_axes(module, arguments):
            found.append(axes)

    with torch.inference_mode(False), torch.enable_grad(), taking_route(WALK):
        leaf = values.detach().nan_to_num(0.0, 0.0, 0.0).requires_grad_()
        with watching(model, enter, lambda *_: None), _OpenGates():
            out = model(
                x.grid.signal(leaf.clone()) if is_signal else leaf.clone(), *inputs, **options
            )
        out = out[0] if isinstance(out, tuple | list) else out
        out = out.dense() if isinstance(out, Signal) else out
        axes = tuple(range(2, leaf.dim())) if is_signal else found[0] if found else None
        axes = tuple(axis % leaf.dim() for axis in axes or _default_axes(model, leaf))
        start = _marked(out, axes if out.dim() == leaf.dim() else (out.dim() - 1,), node)
        grad = None
        if out.requires_grad:
            (grad,) = torch.autograd.grad(out, leaf, start, allow_unused=True)
    is_reached = torch.zeros_like(leaf, dtype=torch.bool) if grad is None else grad.isnan()
    others = [axis for axis in range(leaf.dim()) if axis not in axes]
    return is_reached.any(others) if others else is_reached


def _node_axes(module: Module, arguments: tuple[Any, ...]) -> tuple[int, ...] | None:
    """The axes of a layer's input that hold its nodes, unless they are its features."""
    has_graph = any(hasattr(argument, "num_src") for argument in arguments)
    if isinstance(module, _SEQUENCE_LAYERS):
        is_first = not module.batch_first or (has_graph and isinstance(module, torch.nn.RNNBase))
        return (0,) if is_first else (-2,)
    if isinstance(module, GraphLayer):
        return (-2,)
    kind = getattr(module, "dense_class", type(module))
    dims = re.search(r"(?:Conv|ConvTranspose|[Pp]ool)(\d)d$", kind.__name__)
    if dims:
        return (0,) if has_graph else tuple(range(-int(dims[1]), 0))
    return tuple(range(2, arguments[0].dim())) if isinstance(module, torch.nn.Upsample) else None


def _default_axes(model: Any, x: Tensor) -> tuple[int, ...]:
    """For a model with none of those layers: an MLP's features, or else `propagate`'s rows."""
    modules = model.modules() if isinstance(model, Module) else ()
    is_mlp = any(isinstance(module, torch.nn.Linear | SparseLinear) for module in modules)
    return tuple(range(min(x.dim() - 1, 1), x.dim())) if is_mlp else (0,)


def _marked(out: Tensor, axes: tuple[int, ...], node: Any) -> Tensor:
    place = tuple(node) if isinstance(node, tuple | list) else (node,)
    sizes = [out.shape[axis] for axis in axes]
    if len(place) != len(axes) or not all(-n <= at < n for at, n in zip(place, sizes, strict=True)):
        raise ValueError(f"{node} is not a node of an output whose nodes have shape {sizes}")
    grad, index = torch.zeros_like(out), dict(zip(axes, place, strict=True))
    grad[tuple(index.get(axis, slice(None)) for axis in range(out.dim()))] = math.nan
    return grad


class _OpenGates(CarriedMode):
    """Gives activations their own values but the gradient of a sum."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(function, "__name__", "").strip("_"), kwargs or {}
        live = [x for x in args if isinstance(x, Tensor) and x.requires_grad]
        if not (live and (_GATES.fullmatch(name) or _WINNERS.fullmatch(name))):
            return function(*args, **kwargs)
        if _WINNERS.fullmatch(name) and not isinstance(args[-1] if args[1:] else None, Tensor):
            raise ValueError(f"torch's {name} hides its graph; use the pooling of graphnn.nn")
        self.carrier.carry()
        with torch.no_grad():
            values = function(*args, **kwargs)
        if values is args[0]:  # changed in place, and with its history as it was
            return values
        out = sum(live, torch.zeros_like(values))
        out.detach().copy_(values)
        return out
