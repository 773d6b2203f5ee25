"""Principal neighbourhood aggregation (Corso et al., 2020)."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear, Module, ModuleList, Sequential

from graphnn.graph import Graph
from graphnn.nn.classic.activations import activation
from graphnn.nn.fusing import fused
from graphnn.nn.graph.base import GraphLayer
from graphnn.nn.graph.projection import LazyLinear, is_plain_map, linear
from graphnn.ops.aggregation import aggregation
from graphnn.ops.nodes.projection import project
from graphnn.ops.reductions import Reduction
from graphnn.runtime.hooks import is_unhooked

_AGGREGATORS = ("sum", "mean", "min", "max", "var", "std")
SCALERS: dict[str, Callable[..., Any]] = {
    "identity": lambda degree, means: torch.ones_like(degree),
    "amplification": lambda degree, means: degree.log1p() / means.avg_deg_log,
    "attenuation": lambda degree, means: means.avg_deg_log / degree.clamp(min=1).log1p(),
    "linear": lambda degree, means: degree / means.avg_deg_lin,
    "inverse_linear": lambda degree, means: means.avg_deg_lin / degree.clamp(min=1),
}


class PNAConv(GraphLayer):
    """x'_i = W post([x_i, s(degree_i) * a over edges e = (j, i) of pre([x_i, x_j, W_e z_e]) ...])

    The list has each scaler s with each aggregator a, and each of the `towers` has its own `pre`
    and `post`. `deg[d]` counts the training nodes of in-degree d. `act` names or makes an
    activation.

    Shapes: x [N, in_channels]; edge_attr [E, edge_dim] -> [N, out_channels].
    """

    reductions = ("sum", "add")  # it has `aggregators` instead

    def __init__(
        self, in_channels: int, out_channels: int, aggregators: Sequence[str],
        scalers: Sequence[str], deg: Tensor, edge_dim: int | None = None, towers: int = 1,
        pre_layers: int = 1, post_layers: int = 1, divide_input: bool = False,
        act: Callable[[], torch.nn.Module] | str = "relu", train_norm: bool = False, **options: Any,
    ) -> None:  # fmt: skip
        super().__init__(**options)
        for names, known in ((aggregators, _AGGREGATORS), (scalers, tuple(SCALERS))):
            if not names or set(names) - set(known):
                raise ValueError(f"{list(names)} must be some of {list(known)}")
        if in_channels == -1:
            raise ValueError("PNAConv needs in_channels, which is also the width of its messages")
        if out_channels % towers or (divide_input and in_channels % towers):
            raise ValueError(f"{towers} towers cannot share the channels evenly")
        self.aggregators, self.scalers = list(aggregators), list(scalers)
        self.edge_dim, self.towers, self.divide_input = edge_dim, towers, divide_input
        self.aggr_module = _MeanDegrees(deg, train_norm)
        width = in_channels // towers if divide_input else in_channels
        self.edge_encoder = linear(edge_dim, width) if edge_dim else None

        def networks(before: int, after: int, depth: int) -> ModuleList:
            def network() -> Sequential:
                rest = [(activation(act), Linear(after, after)) for _ in range(depth - 1)]
                return Sequential(Linear(before, after), *(m for both in rest for m in both))

            return ModuleList(network() for _ in range(towers))

        self.pre_nns = networks((3 if edge_dim else 2) * width, width, pre_layers)
        joined = (len(aggregators) * len(scalers) + 1) * width
        self.post_nns = networks(joined, out_channels // towers, post_layers)
        self.lin = Linear(out_channels, out_channels)

    def forward(
        self, x: Tensor, edge_index: Graph | Tensor, edge_attr: Tensor | None = None
    ) -> Tensor:
        graph, src, dst = self.read_both(x, edge_index)
        z = self.read_edge_features(graph, edge_attr, self.edge_dim)
        if z is not None and isinstance(self.edge_encoder, LazyLinear):
            self.edge_encoder(z[:0])
        degree = graph.in_degree().to(src.dtype).unsqueeze(1)
        factors = torch.stack([SCALERS[name](degree, self.aggr_module) for name in self.scalers], 1)
        parts = [
            t.chunk(self.towers, 1) if self.divide_input else [t] * self.towers for t in (src, dst)
        ]
        send, reductions, outs = self.sender(graph), self.joined_reductions(), []
        for pre, post, x_j, x_i in zip(self.pre_nns, self.post_nns, *parts, strict=True):
            message = partial(self.tower_message, pre)
            found = send(graph, message, reductions, src=x_j, dst=x_i, edge=z)
            outs.append(self._posted(post, x_i, found, factors))
        return self.lin(torch.cat(outs, 1))

    def joined_reductions(self) -> Reduction:
        return aggregation(self.aggregators)

    def tower_message(self, pre: Module, x_j: Tensor, x_i: Tensor, z: Tensor | None) -> Tensor:
        edge = [] if self.edge_encoder is None else [self.edge_encoder(z)]
        return pre(torch.cat([x_i, x_j, *edge], -1))

    def begins_with_linear(self, post: Any) -> bool:
        """Whether its first layer may be passed by, and only its weights used."""
        return type(post) is Sequential and is_unhooked(post) and is_plain_map(post[0])

    def _posted(self, post: Any, x_i: Tensor, found: Tensor, factors: Tensor) -> Tensor:
        """post([x_i, s * found for each s]), for found [N, A] and factors [N, scalers, 1]"""
        if not self.begins_with_linear(post):
            return post(torch.cat([x_i, (found.unsqueeze(1) * factors).flatten(1)], 1))
        # A factor commutes with the first layer, after which the rows are far narrower.
        first, *rest = post
        by_scaler = first.weight[:, x_i.shape[1] :].unflatten(1, (factors.shape[1], -1))
        mapped = project(found, by_scaler.transpose(0, 1).flatten(0, 1))
        scaled = (mapped.unflatten(1, (factors.shape[1], -1)) * factors.to(mapped.dtype)).sum(1)
        return fused(project(x_i, first.weight[:, : x_i.shape[1]], first.bias, scaled), *rest)


class _MeanDegrees(torch.nn.Module):
    def __init__(self, histogram: Tensor, is_learned: bool) -> None:
        super().__init__()
        degrees, share = (
            torch.arange(len(histogram)).to(histogram.device),
            histogram / histogram.sum(),
        )
        for name, values in (("avg_deg_lin", degrees), ("avg_deg_log", degrees.log1p())):
            mean = (values * share).sum().view(1)
            if is_learned:
                self.register_parameter(name, torch.nn.Parameter(mean))
            else:
                self.register_buffer(name, mean)
