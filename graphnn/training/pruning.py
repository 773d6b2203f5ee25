"""Removes the weakest edges from linear and convolution layers."""

import math
from collections import defaultdict
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.nn.modules.conv import _ConvNd
from torch.nn.modules.linear import NonDynamicallyQuantizableLinear

from graphnn import nn
from graphnn.graph import Graph
from graphnn.interop.copying import copied
from graphnn.interop.lifting import lift
from graphnn.nn.classic.on_edges import WeightsOnEdges
from graphnn.nn.graph.projection import Projection
from graphnn.runtime.memory import accumulator


def l1_penalty(model: Module) -> Tensor:
    """sum of |w| over the weights of the linear and convolution layers, without their biases

    A small multiple of it, added to the loss, drives weights towards zero ahead of `prune`.
    """
    kinds = torch.nn.Linear, _ConvNd, WeightsOnEdges, Projection
    weights = {id(w := layer.weight): w for layer in model.modules() if isinstance(layer, kinds)}
    if not weights:
        raise ValueError("the model has no linear or convolution layer")
    return torch.stack(
        [weight.abs().sum(dtype=accumulator(weight.dtype)) for weight in weights.values()]
    ).sum()


def check_options(amount: float, scope: str) -> None:
    if not 0 <= amount <= 1:
        raise ValueError(f"amount is the share to remove, from 0 to 1, not {amount}")
    if scope not in ("layer", "global"):
        raise ValueError(f"scope must be 'layer' or 'global', not {scope!r}")


def named(model: Module, patterns: Iterable[str] | str) -> set[Module]:
    """The modules whose names match a shell pattern, and those inside them."""
    found: set[Module] = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        modules = model.named_modules(remove_duplicate=False)
        matches = [module for name, module in modules if fnmatchcase(name, pattern)]
        if not matches:
            raise ValueError(f"no module of the model is named {pattern!r}")
        found.update(part for module in matches for part in module.modules())
    return found


def prune[M: Module](
    model: M, amount: float, scope: str = "layer", skip: Iterable[str] | str = ()
) -> M:
    """A lifted copy of `model` without the edges whose weights are smallest in magnitude.

    Args:
        amount: the share of the present edges to remove.
        scope: "layer" removes that share from each layer; "global" ranks all weights together.
        skip: names of modules to leave whole, as shell patterns such as "head.*".

    Layers that share a weight still do. One that shares it with another kind of module, such as an
    embedding, is left whole. The copy has new parameters, so it needs a new optimiser.
    """
    check_options(amount, scope)
    pruned = lift(model)
    groups = _by_weight(pruned, named(pruned, skip))
    if not groups:
        raise ValueError("the model has no Linear or convolution layer that can be pruned")
    sizes = [layers[0].weight.detach().abs().flatten() for layers in groups]
    if any(size.isnan().any() for size in sizes):
        raise ValueError("the model has weights that are NaN, so they cannot be ranked")
    if scope == "layer":
        kept = [_largest(size, amount) for size in sizes]
    else:
        joined = torch.cat([size.to(sizes[0].device, accumulator(size.dtype)) for size in sizes])
        kept = list(_largest(joined, amount).split([len(size) for size in sizes]))
    for layers, is_kept in zip(groups, kept, strict=True):
        _keep(layers, is_kept.nonzero().squeeze(1).to(layers[0].weight.device))
    return pruned


def densify[M: Module](model: M) -> M:
    """A copy of `model` whose pruned layers are ordinary ones, with zeros for the absent edges.

    Its `state_dict` loads into the model that was pruned.
    """
    dense = copied(model)
    weights: dict[int, Parameter] = {}
    # Every layer is read before any is changed, since several may share a weight.
    for layer in (layers := [m for m in dense.modules() if isinstance(m, WeightsOnEdges)]):
        weights[id(layer.weight)] = Parameter(
            layer.dense_weight().detach(), layer.weight.requires_grad
        )
    for layer, weight in [(layer, weights[id(layer.weight)]) for layer in layers]:
        layer.weight, kind = weight, layer.dense_class
        del layer.graph, layer.dense_class, layer.dense_shape
        layer.__class__ = kind
    return dense


def _by_weight(model: Module, skipped: set[Module]) -> list[list[Any]]:
    """The prunable layers, grouped by the weight that they share."""
    for layer in model.modules():
        # Ours calls its output layer as a module, where torch's reads the weight.
        if type(layer) is nn.MultiheadAttention:
            if type(layer.out_proj) is NonDynamicallyQuantizableLinear:
                layer.out_proj.__class__ = nn.Linear  # type: ignore[assignment]
    owners, others = defaultdict(list), set()
    for layer in model.modules():
        is_ours = type(layer) is getattr(nn, type(layer).__name__, None)
        is_prunable = is_ours and isinstance(layer, nn.Linear | _ConvNd | WeightsOnEdges)
        for name, parameter in layer.named_parameters(recurse=False):
            if is_prunable and name == "weight" and layer not in skipped:
                owners[parameter].append(layer)
            else:
                others.add(parameter)
    return [layers for weight, layers in owners.items() if weight not in others]


def _largest(sizes: Tensor, amount: float) -> Tensor:
    """A mask without the smallest `amount` of `sizes`. Of equals, the first go."""
    count = round(amount * len(sizes))
    if count == 0:
        return torch.ones_like(sizes, dtype=torch.bool)
    bound = sizes.kthvalue(count).values
    is_kept = sizes > bound
    ties = (sizes == bound).nonzero().squeeze(1)
    is_kept[ties[count - int((sizes < bound).sum()) :]] = True
    return is_kept


def _keep(layers: list[Any], kept: Tensor) -> None:
    first, old = layers[0], layers[0].weight
    if isinstance(first, WeightsOnEdges):
        counts, edges = (first.graph.num_src, first.graph.num_dst), first.graph.endpoints()[:, kept]
    else:
        counts = math.prod(old.shape[1:]), old.shape[0]
        edges = torch.stack([kept % counts[0], kept // counts[0]])
    graph, weight = Graph(edges, counts), Parameter(old.detach().flatten()[kept], old.requires_grad)
    for layer in layers:
        if not isinstance(layer, WeightsOnEdges):
            layer.dense_class, layer.dense_shape = type(layer), tuple(old.shape)
            layer.__class__ = nn.SparseLinear if isinstance(layer, nn.Linear) else nn.SparseConv
        layer.graph, layer.weight = graph, weight
