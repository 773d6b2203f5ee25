"""Normalisation of node features."""

import torch
from torch import Tensor
from torch.nn import Parameter

from graphnn.ops.members.membership import Members
from graphnn.ops.members.norm import graph_norm


class GraphNorm(torch.nn.Module):
    """x' = weight * c / sqrt(mean(c^2) + eps) + bias, where c = x - mean_scale * mean(x)

    The means are over each graph's nodes (Cai et al., 2021). `batch` is a `Batch` or PyG's vector.
    Without it, the nodes are one graph.

    Shapes: x [N, in_channels] -> [N, in_channels].
    """

    def __init__(
        self, in_channels: int, eps: float = 1e-5, device: torch.device | None = None
    ) -> None:
        super().__init__()
        self.in_channels, self.eps = in_channels, eps
        self.weight = Parameter(torch.ones(in_channels, device=device))
        self.bias = Parameter(torch.zeros(in_channels, device=device))
        self.mean_scale = Parameter(torch.ones(in_channels, device=device))

    def reset_parameters(self) -> None:
        torch.nn.init.ones_(self.weight)
        torch.nn.init.zeros_(self.bias)
        torch.nn.init.ones_(self.mean_scale)

    def forward(self, x: Tensor, batch: Members = None, batch_size: int | None = None) -> Tensor:
        return graph_norm(x, batch, self.weight, self.bias, self.mean_scale, self.eps, batch_size)

    def extra_repr(self) -> str:
        return str(self.in_channels)
