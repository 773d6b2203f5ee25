"""The linear layer: a weight on each edge from the inputs to the outputs."""

from typing import Any

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.graph.structured import shared
from graphnn.nn.classic.on_edges import SparseLinear
from graphnn.ops import Matrix, SparseFeatures, messages, propagate
from graphnn.ops.edge_networks import rowwise
from graphnn.ops.sites.channels import ChannelsLast


@rowwise
class Linear(torch.nn.Linear):
    """y_i = b_i + sum over the complete bipartite graph's edges (j, i) of W[i, j] x_j

    The nodes are the features. Shapes: [..., in_features] -> [..., out_features].
    """

    @staticmethod
    def from_graph(graph: Graph, bias: bool = True, dtype: Any = None) -> SparseLinear:
        """A layer with one weight for each edge of `graph`, and no others."""
        return SparseLinear(graph, bias, dtype)

    @property
    def graph(self) -> Graph:
        return shared.complete_bipartite(self.in_features, self.out_features, self.weight.device)

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight
        if type(input) is SparseFeatures:
            return input.linear(weight, self.bias)
        if type(input) is ChannelsLast:
            return torch.nn.functional.linear(input, weight, self.bias)
        out_features, in_features = weight.shape
        graph = shared.complete_bipartite(in_features, out_features, weight.device)
        return propagate(
            graph, messages.weighted, src=input, edge=Matrix(weight), plus=self.bias, node_dim=-1
        )
