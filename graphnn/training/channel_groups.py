"""Layers whose channels come in groups, which must all lose equally many.

`graph` is Torch-Pruning's graph of dependencies. `coupled` and `cut` are what it calls groups: some
channels, with their indices in every layer that they touch.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeGuard

import torch
from torch import Tensor
from torch.nn import GroupNorm, Module, Parameter
from torch.nn.modules.conv import _ConvNd

Parts = dict[Module, int]
"""The number of groups in each layer that has several."""


class Side(NamedTuple):
    """A layer's inputs, or its outputs."""

    layer: Module
    is_output: bool


@contextmanager
def ungrouped(model: Module) -> Iterator[Parts]:
    """For now, grouped convolutions are plain ones whose weights are zero between the groups.

    Torch-Pruning would cut every group's weights as it does the first's. It is right on depthwise
    convolutions, where a channel is a whole group, so those stay as they are.
    """
    parts: Parts = {}
    originals: dict[_ConvNd, Tensor] = {}
    for layer in model.modules():
        if isinstance(layer, GroupNorm) and layer.num_groups > 1:
            parts[layer] = layer.num_groups
        elif _is_grouped(layer) and not has_computed_groups(layer):
            parts[layer], originals[layer] = layer.groups, layer.weight
            layer.weight, layer.groups = Parameter(_block_diagonal(layer)), 1
    yield parts
    for layer, original in originals.items():
        weight = torch.cat(_blocks(layer.weight.detach(), parts[layer]))
        is_whole = weight.shape == original.shape  # then it keeps any tie to other layers
        layer.weight, layer.groups = original if is_whole else Parameter(weight), parts[layer]


def has_computed_groups(layer: Module) -> bool:
    """Whether it is grouped and computes its weight, as with weight norm. That cannot be cut."""
    return _is_grouped(layer) and not isinstance(layer.weight, Parameter)


def _is_grouped(layer: Module) -> TypeGuard[_ConvNd]:
    if not isinstance(layer, _ConvNd):
        return False
    is_depthwise = layer.in_channels == layer.groups == layer.out_channels
    return layer.groups > 1 and not is_depthwise


def _block_diagonal(layer: _ConvNd) -> Tensor:
    weight, groups = layer.weight.detach(), layer.groups
    rows, columns, *window = weight.shape
    plain = weight.new_zeros(rows, columns * groups, *window)
    for block, own in zip(_blocks(plain, groups), weight.chunk(groups), strict=True):
        block.copy_(own)
    return plain


def _blocks(weight: Tensor, groups: int) -> list[Tensor]:
    """Views of the blocks along the diagonal of the first two axes."""
    return [rows.chunk(groups, dim=1)[at] for at, rows in enumerate(weight.chunk(groups))]


def run_length(graph: Any, coupled: Any, parts: Parts) -> int:
    """Taking equally many from each run of this many `coupled` channels keeps to every group."""
    count = len(coupled[0].idxs)
    groups_of: list[set[tuple[Side, int]]] = [set() for _ in range(count)]
    for side, size, item in _grouped_sides(graph, coupled, parts):
        for own, channel in zip(item.idxs, item.root_idxs, strict=True):
            groups_of[channel].add((side, own // size))
    borders = [at for at in range(1, count) if groups_of[at] != groups_of[at - 1]]
    return math.gcd(count, *borders)


def without_uneven(graph: Any, cuts: list[Any], parts: Parts) -> list[Any]:
    """The `cuts` that together leave each layer's groups equally wide.

    After a concatenation, one group's channels may be pruned and another's not.
    """
    while True:
        lost: dict[Side, list[int]] = {}
        for cut in cuts:
            for side, size, item in _grouped_sides(graph, cut, parts):
                counts = lost.setdefault(side, [0] * parts[side.layer])
                for channel in item.idxs:
                    counts[channel // size] += 1
        uneven = {side for side, counts in lost.items() if len(set(counts)) > 1}
        if not uneven:
            return cuts
        cuts = [
            cut
            for cut in cuts
            if not any(side in uneven for side, _, _ in _grouped_sides(graph, cut, parts))
        ]


def _grouped_sides(graph: Any, coupled: Any, parts: Parts) -> Iterator[tuple[Side, int, Any]]:
    """Each grouped side that the channels touch, the width of its groups, and its indices."""
    for item in coupled.items:
        layer = item.dep.target.module
        if layer in parts:
            is_output = graph.is_out_channel_pruning_fn(item.dep.handler)
            width = (graph.get_out_channels if is_output else graph.get_in_channels)(layer)
            yield Side(layer, is_output), width // parts[layer], item
