"""The linear layer: a weight on each edge from the inputs to the outputs."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from graphnn.graph import Graph, complete_bipartite
from graphnn.ops import Matrix, SparseFeatures, messages, propagate
from graphnn.runtime.modes import recent

_complete_bipartite = recent(complete_bipartite)


class Linear(torch.nn.Linear):
    """y_i = b_i + sum over the complete bipartite graph's edges (j, i) of W[i, j] x_j

    The nodes are the features. Shapes: [..., in_features] -> [..., out_features].
    """

    @staticmethod
    def from_graph(graph: Graph, bias: bool = True, dtype: Any = None) -> "SparseLinear":
        """A layer with one weight for each edge of `graph`, and no others."""
        return SparseLinear(graph, bias, dtype)

    @property
    def graph(self) -> Graph:
        return _complete_bipartite(self.in_features, self.out_features, self.weight.device)

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight
        if type(input) is SparseFeatures:
            return input.linear(weight, self.bias)
        out_features, in_features = weight.shape
        graph = _complete_bipartite(in_features, out_features, weight.device)
        return propagate(
            graph, messages.weighted, src=input, edge=Matrix(weight), plus=self.bias, node_dim=-1
        )


class SparseLinear(torch.nn.Module):
    """y_i = b_i + sum over edges e = (j, i) of w_e x_j; see `Linear.from_graph`.

    The graph is part of the `state_dict`, as `edge_index`. Weights are drawn as for `Linear`,
    with each output's own number of inputs.

    Shapes: weight [E]; [..., num_src] -> [..., num_dst].
    """

    def __init__(self, graph: Graph, bias: bool = True, dtype: Any = None) -> None:
        super().__init__()
        if not isinstance(graph, Graph):
            raise TypeError(f"the connections must be a Graph, not {type(graph).__name__}")
        self.graph, self.in_features, self.out_features = graph, graph.num_src, graph.num_dst
        options = {"device": graph.device, "dtype": dtype}
        self.weight = torch.nn.Parameter(torch.empty(graph.num_edges, **options))
        self.bias = torch.nn.Parameter(torch.empty(graph.num_dst, **options)) if bias else None
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        bound = self.graph.in_degree().clamp(min=1).rsqrt()
        self.weight.uniform_(-1, 1).mul_(bound[self.graph.endpoints()[1]])
        if self.bias is not None:
            self.bias.uniform_(-1, 1).mul_(bound)

    def forward(self, input: Tensor) -> Tensor:
        x = input.to_dense() if type(input) is SparseFeatures else input
        return propagate(
            self.graph, messages.weighted, src=x, edge=self.weight, plus=self.bias, node_dim=-1
        )

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, edges={self.graph.num_edges}, bias={self.bias is not None}"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        super()._apply(fn, recurse)
        self.graph = self.graph.to(self.weight.device)
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[prefix + "edge_index"] = self.graph.endpoints().clone()

    def _load_from_state_dict(self, state: Any, prefix: str, *arguments: Any) -> None:  # type: ignore[override]
        edges, weight = state.pop(prefix + "edge_index", None), state.get(prefix + "weight")
        if edges is None or weight is None:
            # Weights mean nothing without their edges, so neither is loaded alone.
            arguments[2].append(prefix + "edge_index")
            state.pop(prefix + "weight", None)
        else:
            graph = Graph(edges, (self.in_features, self.out_features))
            if weight.shape != (graph.num_edges,):
                raise ValueError(f"{prefix}weight {list(weight.shape)} does not fit {graph}")
            self.graph = graph
            if weight.shape != self.weight.shape:
                self.weight.data, self.weight.grad = self.weight.new_empty(weight.shape), None
        super()._load_from_state_dict(state, prefix, *arguments)
        self.graph = self.graph.to(self.weight.device)
