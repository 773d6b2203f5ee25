"""Replaces functions that a model's own `forward` calls, and that can be most of a step.

They are torch's dropout, its activations that are slow on the CPU,
and the scatter behind PyG's `global_max_pool`.
"""

from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from graphnn.kernels.devices import FLOATS
from graphnn.ops import propagate
from graphnn.ops.lazy import indexing
from graphnn.ops.members.membership import membership
from graphnn.ops.nodes import rectifier
from graphnn.ops.nodes.dropout import dropout
from graphnn.ops.nodes.pointwise_steps import Step, are_constants, run_steps, suits_kernel
from graphnn.ops.reductions.extremes import SharedMax
from graphnn.ops.routes.limits import POOLED_NUMBERS
from graphnn.runtime.modes import has_memory, is_plain_eager
from graphnn.runtime.recomputation import CarriedMode

_ACTIVATIONS: dict[Any, dict[str, Any]] = {
    torch.nn.functional.elu: {"alpha": 1.0, "inplace": False},
    torch.nn.functional.silu: {"inplace": False},
    torch.nn.functional.softplus: {"beta": 1.0, "threshold": 20.0},
}
"""With the defaults of their options."""


def with_faster_functions(original: Any) -> dict[str, Any]:
    @wraps(original.forward)
    def forward(self: Module, *arguments: Any, **options: Any) -> Any:
        if not (is_plain_eager() and self.training):
            return original.forward(self, *arguments, **options)
        with _FasterFunctions():
            return original.forward(self, *arguments, **options)

    return {"forward": forward}


class _FasterFunctions(CarriedMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.nn.functional.dropout:
            if not kwargs["inplace"] and self.carrier.carry():
                return _dropout_in_layout(args[0], kwargs["p"], kwargs["training"])
        elif function in rectifier.RELUS:
            is_large = args and rectifier.is_large(args[0])
            if is_large and not (kwargs or {}).get("inplace") and self.carrier.carry():
                return rectifier.relu(args[0])
        elif function in _ACTIVATIONS:
            step = _step_of(function, args, kwargs or {})
            if step is not None and self.carrier.carry():
                return run_steps(args[0], [step])
        elif function is Tensor.scatter_reduce_:
            scatter: Any = indexing.read("scatter_reduce", args, kwargs or {})
            if _is_large_max_pool(scatter) and self.carrier.carry():
                members = membership(scatter.index[:, 0], scatter.messages, len(scatter.out))
                return scatter.out.copy_(
                    propagate(members, reduce=scatter.reduction, src=scatter.messages)
                )
        return function(*args, **(kwargs or {}))


def _dropout_in_layout(x: Any, p: float, training: bool) -> Any:
    """torch's result has the order of strides that `x` has, and a later `view` may rely on it."""
    if not (training and has_memory(x)) or x.is_contiguous():
        return dropout(x, p, training)
    order = x.dim_order()
    return dropout(x.permute(order), p).permute([order.index(axis) for axis in range(x.dim())])


def _step_of(function: Any, args: Any, kwargs: dict[str, Any]) -> Step | None:
    options = _ACTIVATIONS[function] | dict(zip(_ACTIVATIONS[function], args[1:], strict=False))
    options |= kwargs
    if not (args and suits_kernel(args[0])) or options.pop("inplace", False) or "out" in options:
        return None
    step = Step(function.__name__, tuple(options.values()))
    return step if are_constants(step.arguments) else None


def _is_large_max_pool(scatter: indexing.Scatter | None) -> bool:
    if scatter is None or not isinstance(scatter.reduction, SharedMax) or not is_plain_eager():
        return False
    out, x, index = scatter.out, scatter.messages, scatter.index
    if not all(has_memory(each) and each.is_cpu and each.dim() == 2 for each in (out, x, index)):
        return False
    is_by_rows = scatter.axis == 0 and index.shape == x.shape and index.stride(1) == 0
    fits = out.shape[1] == x.shape[1] and out.dtype == x.dtype and x.dtype in FLOATS
    is_large = x.numel() >= POOLED_NUMBERS
    return is_by_rows and fits and is_large and not (out.requires_grad or out.any())
