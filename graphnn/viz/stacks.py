"""Several linear layers in a row, as one graph."""

from itertools import pairwise
from typing import Any

import torch

from graphnn.graph import Graph, complete_bipartite
from graphnn.nn import SparseLinear
from graphnn.viz.scenes import MAX_IN_ROW, MAX_NODES


def linear_layers(model: Any) -> list[Any]:
    """Those of a `Sequential` or an `MLP`, if they are all that mixes its nodes."""
    stack = getattr(model, "layers", model)
    if not isinstance(stack, torch.nn.Sequential):
        return []
    found = [each for each in stack if isinstance(each, torch.nn.Linear | SparseLinear)]
    others = [weight for each in stack if each not in found for weight in each.parameters()]
    fits = all(a.out_features == b.in_features for a, b in pairwise(found))
    return found if fits and all(weight.dim() < 2 for weight in others) else []


def joined(layers: list[Any]) -> tuple[Graph, dict[str, Any], str]:
    """The first nodes of each column: their graph, how to draw it, and a note on what is shown."""
    widths = [layers[0].in_features, *(layer.out_features for layer in layers)]
    counts = [min(width, MAX_IN_ROW, max(MAX_NODES // len(widths), 1)) for width in widths]
    edges, weights, first = [], [], 0
    for layer, (before, after) in zip(layers, pairwise(counts), strict=True):
        whole = complete_bipartite(before, after).edge_index.cpu()
        is_sparse = isinstance(layer, SparseLinear)
        sources, targets = layer.graph.edge_index.cpu() if is_sparse else whole
        values = layer.weight.detach().cpu()
        is_shown = (sources < before) & (targets < after)
        weights.append((values if is_sparse else values[targets, sources])[is_shown])
        edges.append(torch.stack([sources + first, targets + first + before])[:, is_shown])
        first += before
    across = 0.6 * max(counts)
    positions = [(at * across, n / 2 - row) for at, n in enumerate(counts) for row in range(n)]
    style = {"positions": positions, "weights": torch.cat(weights), "labels": [""] * sum(counts)}
    note = f"a part: {sum(counts)} of {sum(widths):,} nodes" * (counts != widths)
    return Graph(torch.cat(edges, 1), sum(counts)), style, note
