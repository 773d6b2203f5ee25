"""Layers whose weights are the edges of a graph, so that an absent edge has no weight at all."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.ops import SparseFeatures, messages, propagate


class WeightsOnEdges(torch.nn.Module):
    """`weight` [E] holds the entries of a dense weight at the edges of `graph`.

    An edge leads from a column to a row of the dense weight, flattened after its first axis. The
    graph is part of the `state_dict`, as `edge_index`, and loading replaces it.
    """

    graph: Graph
    weight: torch.nn.Parameter
    bias: torch.nn.Parameter | None
    dense_shape: tuple[int, ...]
    dense_class: Any

    def dense_weight(self) -> Tensor:
        """The weight in torch's shape, with zeros where there is no edge."""
        sources, targets = self.graph.endpoints()
        cells = self.graph.derive("flat", lambda: targets.long() * self.graph.num_src + sources)
        flat = self.weight.new_zeros(self.graph.num_src * self.graph.num_dst)
        return flat.index_add(0, cells, self.weight).view(self.dense_shape)

    def extra_repr(self) -> str:
        return f"{self.dense_class.extra_repr(self)}, edges={self.graph.num_edges}"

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
            graph = Graph(edges, (self.graph.num_src, self.graph.num_dst))
            if weight.shape != (graph.num_edges,):
                raise ValueError(f"{prefix}weight {list(weight.shape)} does not fit {graph}")
            self.graph = graph
            if weight.shape != self.weight.shape:
                self.weight.data, self.weight.grad = self.weight.new_empty(weight.shape), None
        super()._load_from_state_dict(state, prefix, *arguments)
        self.graph = self.graph.to(self.weight.device)


class SparseLinear(WeightsOnEdges):
    """y_i = b_i + sum over edges e = (j, i) of w_e x_j; see `Linear.from_graph` and `prune`.

    Weights are drawn as for `Linear`, with each output's own number of inputs.

    Shapes: weight [E]; [..., num_src] -> [..., num_dst].
    """

    def __init__(self, graph: Graph, bias: bool = True, dtype: Any = None) -> None:
        from graphnn.nn.classic.linear import Linear

        super().__init__()
        if not isinstance(graph, Graph):
            raise TypeError(f"the connections must be a Graph, not {type(graph).__name__}")
        self.graph, self.in_features, self.out_features = graph, graph.num_src, graph.num_dst
        self.dense_class, self.dense_shape = Linear, (graph.num_dst, graph.num_src)
        options = {"device": graph.device, "dtype": dtype}
        self.weight = torch.nn.Parameter(torch.empty(graph.num_edges, **options))
        bias_term = torch.nn.Parameter(torch.empty(graph.num_dst, **options)) if bias else None
        self.register_parameter("bias", bias_term)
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


class SparseConv(WeightsOnEdges):
    """A pruned convolution, made by `prune`. It takes what the convolution took.

    Only the remaining weights are stored and trained. The products are still those of the whole
    kernel, so it is no faster; `prune_channels` makes a convolution that is.
    """

    _output_padding = torch.nn.modules.conv._ConvTransposeNd._output_padding

    def forward(self, *arguments: Any, **options: Any) -> Any:
        return self.dense_class.convolve(self, self.dense_weight(), *arguments, **options)

    def extra_repr(self) -> str:
        sizes = f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}"
        return f"{self.dense_class.__name__}, {sizes}, edges={self.graph.num_edges}"
