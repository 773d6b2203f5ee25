"""Tells whether a PyG layer still is what its class makes it, so that ours may run in its place."""

from typing import Any

from torch.nn import Module
from torch_geometric import nn as pyg

from graphnn.interop.subclassing import original_class

_STEPS = ("propagate", "message", "aggregate", "message_and_aggregate", "edge_update")
_HOOKS = [f"_{step}_forward{when}_hooks" for step in _STEPS for when in ("", "_pre")]
_METHODS = frozenset((*_STEPS, "update", "edge_updater", "forward"))
_AGGREGATIONS = {
    "sum": pyg.SumAggregation,
    "add": pyg.SumAggregation,
    "mean": pyg.MeanAggregation,
    "max": pyg.MaxAggregation,
    "min": pyg.MinAggregation,
}


def is_stock(layer: Any, linear: type) -> bool:
    """Whether nothing has been replaced or hooked that our layer would pass by or call otherwise.

    Its linear parts must be of the class `linear`.
    """
    state = vars(layer)
    is_explained = state["_explain"] or state["_decomposed_layers"] != 1
    if is_explained or any(map(state.get, _HOOKS)) or _has_own_methods(layer):
        return False
    return all(type(part) is linear and not is_changed(part) for part in linear_parts(layer))


def has_named_aggregation(layer: Any) -> bool:
    """Whether its `aggr_module` is the simple one that its `aggr` names."""
    expected = _AGGREGATIONS.get(layer.aggr) if isinstance(layer.aggr, str) else None
    return original_class(layer.aggr_module) is expected and not is_changed(layer.aggr_module)


def _has_own_methods(layer: Any) -> bool:
    """An explainer leaves the class's own `propagate` on the instance."""
    names = [name for name in _METHODS if name in vars(layer)]
    return any(
        getattr(vars(layer)[name], "__func__", None) is not getattr(type(layer), name)
        for name in names
    )


def linear_parts(layer: Module) -> list[Module]:
    parts = layer._modules.items()
    return [part for name, part in parts if part is not None and name.startswith(("lin", "res"))]


def is_changed(part: Module) -> bool:
    if part._backward_hooks or part._backward_pre_hooks or "forward" in vars(part):
        return True
    hooks = (*part._forward_pre_hooks.values(), *part._forward_hooks.values())
    return not all(map(_is_harmless, hooks))


def _is_harmless(hook: Any) -> bool:
    """PyG's for a width of -1, and those of `explain`."""
    name = getattr(hook, "__qualname__", "")
    return name == "Linear.initialize_parameters" or name.startswith("watching.")
