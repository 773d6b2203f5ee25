"""Normalisation of node features."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from graphnn.graph import Graph
from graphnn.nn.classic.activations import plain_name
from graphnn.nn.classic.batch_norm import BatchNorm1d
from graphnn.nn.fusing import NORM_WRAPPERS
from graphnn.ops.members.membership import Members, membership
from graphnn.ops.members.norm import graph_norm
from graphnn.runtime.signatures import signature

Norm = str | Module | None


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


class BatchNorm(Module):
    """`BatchNorm1d`, under PyG's keys."""

    def __init__(self, in_channels: int, **options: Any) -> None:
        super().__init__()
        self.module = BatchNorm1d(in_channels, **options)

    def reset_parameters(self) -> None:
        self.module.reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        return self.module(x)


NORM_WRAPPERS.add(BatchNorm)
_OURS = {"batch": BatchNorm, "graph": GraphNorm}


def new_norm(norm: Norm, channels: int, options: dict[str, Any] | None = None) -> Module:
    """A new norm from one of PyG's names for it, or a copy of a module."""
    if not isinstance(norm, str):
        if options:
            raise ValueError("norm_kwargs needs a norm that is given by name")
        if isinstance(norm, type):
            raise TypeError(f"norm takes a name or a module, not the class {norm.__name__}")
        return torch.nn.Identity() if norm is None else deepcopy(norm)
    if ours := _OURS.get(plain_name(norm).removesuffix("norm")):
        return ours(channels, **options or {})
    from torch_geometric.nn.resolver import normalization_resolver

    return normalization_resolver(norm, channels, **options or {})


def takes_batch(norm: Module) -> bool:
    """Whether `norm` works graph by graph."""
    return "batch" in signature(norm.forward).parameters


def normalized(norm: Module, x: Tensor, batch: Members, batch_size: int | None = None) -> Tensor:
    """`norm(x)`, for one that `takes_batch`. Only ours take a `Batch` in place of the vector."""
    if isinstance(batch, Graph) and not isinstance(norm, GraphNorm):
        members = membership(batch, x)
        batch, batch_size = members.edge_index[1], members.num_dst
    return norm(x, batch=batch) if batch_size is None else norm(x, batch, batch_size)
