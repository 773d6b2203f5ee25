"""Converts each part of a model that comes from PyG."""

from typing import Any

from torch.nn import Module, Sequential
from torch_geometric import nn as theirs

from graphnn.interop import aggregations, gps, node_steps, norms, pyg
from graphnn.interop.faster_functions import with_faster_functions
from graphnn.interop.linear import with_our_product
from graphnn.interop.message_passing import with_lazy_edges
from graphnn.interop.subclassing import extend
from graphnn.nn.graph.pyg_tools import OpenToTools


def convert(model: Module) -> None:
    layers = [part for part in model.modules() if _is_their_layer(part)]
    for layer in layers:
        _drop_switched_propagate(layer)
        if not pyg.convert(layer):
            extend(layer, with_lazy_edges)
    for part in model.modules():
        if "forward" in vars(part):
            continue
        if type(part) is theirs.Linear:
            extend(part, with_our_product)
        elif type(part) in aggregations.CLASSES:
            extend(part, aggregations.in_one_pass)
        elif type(part) in norms.CLASSES:
            extend(part, norms.with_lazy_members)
        elif type(part) is theirs.GPSConv:
            extend(part, gps.with_our_attention)
        elif layers and type(part) is Sequential:
            extend(part, node_steps.with_fused_parts)
        elif type(part).forward in node_steps.FORWARDS:
            extend(part, node_steps.with_fused_norms)
    if layers and not isinstance(model, theirs.MessagePassing) and "forward" not in vars(model):
        extend(model, with_faster_functions)


def _is_their_layer(part: Module) -> bool:
    return isinstance(part, theirs.MessagePassing) and not isinstance(part, OpenToTools)


def _drop_switched_propagate(layer: Any) -> None:
    """An explainer leaves one of PyG's two versions on the instance, where it would hide ours."""
    versions = [getattr(layer, f"_{name}_propagate", None) for name in ("orig", "jinja")]
    if "propagate" in vars(layer) and layer.propagate in versions:
        del layer.propagate
