"""What the graph layers share: their options, and the reading of their inputs."""

from typing import Any, TypeGuard

import torch
from torch import Tensor

from graphnn.graph import Graph, as_graph
from graphnn.nn.graph.projection import glorot, is_plain_map
from graphnn.nn.graph.pyg_tools import OpenToTools
from graphnn.ops import mapped_sums
from graphnn.ops.aggregation import Aggr, aggregation, check_aggregation
from graphnn.ops.checks import check_device, check_rows
from graphnn.ops.nodes.sparse_features import Features, SparseFeatures, as_features
from graphnn.ops.reductions import Reduction
from graphnn.runtime.torchscript import not_scriptable

Channels = int | tuple[int, int]
Nodes = Features | tuple[Features, Features | None]
"""The features of one node set, or of the sources and of the targets."""
Size = tuple[int, int] | None


@not_scriptable
class GraphLayer(OpenToTools):
    """A layer on the caller's graph. It keeps nothing between calls.

    Args:
        aggr: the reduction: "sum" (or "add"), "mean", "max", "min", "var" or "std". `SAGEConv` and
            `EdgeConv` also take a list, whose results are joined along the features.
        flow: "target_to_source" sends messages against the edges.
    """

    joins_reductions = False
    reductions: tuple[str, ...] | None = None
    """The only values of `aggr` that it takes, if it does not take them all."""

    def __init__(self, aggr: Aggr = "sum", flow: str = "source_to_target") -> None:
        super().__init__()
        check_aggregation(aggr, self.reductions, self.joins_reductions)
        if flow not in ("source_to_target", "target_to_source"):
            raise ValueError(f"flow must be 'source_to_target' or 'target_to_source', not {flow!r}")
        self.aggr, self.flow = aggr, flow

    @property
    def reduction(self) -> Reduction:
        return aggregation(self.aggr)

    def reset_parameters(self) -> None:
        """Draw new weights. The layer's own parameters are attention vectors and biases."""
        for child in self.children():
            reset(child)
        for parameter in self.parameters(recurse=False):
            (glorot if parameter.dim() > 1 else torch.nn.init.zeros_)(parameter)

    def read(
        self, x: Nodes, edges: Graph | Tensor, size: Size = None
    ) -> tuple[Graph, Features, Features | None]:
        """The graph that messages follow, and the features of its sources and targets."""
        is_reversed = self.flow == "target_to_source"
        if size is None and not is_reversed and _is_matrix(x):
            graph = as_graph(edges, x.shape[0])
            if graph.num_src == x.shape[0] == graph.num_dst and x.device == graph.device:
                return graph, x, x  # the usual call, which needs none of what follows
        dst: Features | None
        if isinstance(x, tuple | list):
            if is_reversed:
                raise ValueError(
                    "with two node sets, pass graph.reversed() instead of flow='target_to_source'"
                )
            src, dst = as_features(x[0]), None if x[1] is None else as_features(x[1])
            is_one_set = x[0] is x[1]
        else:
            src = dst = as_features(x)
            is_one_set = True
        for features in (src, dst):
            if features is not None and features.dim() < 2:
                raise ValueError(
                    f"node features must have shape [nodes, features], not {list(features.shape)}"
                )
        num_src = src.shape[-2]
        if size is not None and tuple(size) != (num_src, num_src):
            graph = as_graph(edges, tuple(size), is_one_set)  # type: ignore[arg-type]
        elif is_one_set or dst is None:
            graph = as_graph(edges, num_src)
        else:
            graph = as_graph(edges, (num_src, dst.shape[-2]))
        if is_reversed:
            graph = graph.reversed()
        if is_one_set and graph.shared_ids and graph.num_dst < num_src:
            count = graph.num_dst
            dst = src[..., :count, :] if isinstance(src, Tensor) else src.first_rows(count)
        if num_src != graph.num_src or (dst is not None and dst.shape[-2] != graph.num_dst):
            rows = num_src if dst is None or dst is src else (num_src, dst.shape[-2])
            raise ValueError(f"the features have {rows} rows, which does not fit {graph}")
        check_device(graph, src, "x")
        return graph, src, dst

    def read_one_set(self, x: Features, edges: Graph | Tensor) -> tuple[Graph, Features]:
        """`read`, for a layer that has no separate features for its targets."""
        if isinstance(x, tuple | list):
            raise ValueError(
                f"{type(self).__name__} takes one node set; SAGEConv and GATConv take two"
            )
        return self.read(x, edges)[:2]

    def read_both(self, x: Nodes, edges: Graph | Tensor) -> tuple[Graph, Tensor, Tensor]:
        """`read`, for a layer that needs dense [nodes, features] at both ends."""
        graph, src, dst = self.read(x, edges)
        if dst is None or src.dim() != 2 or dst.dim() != 2:
            raise ValueError(
                f"{type(self).__name__} needs [nodes, features] for sources and targets"
            )
        return graph, dense(src), dense(dst)

    def can_join(
        self, graph: Graph, x: Any, edge_weight: Any, maps: list[Any], bias: Tensor | None
    ) -> bool:
        """Whether `mapped_sums` may take the place of its sum, these linear maps and this bias."""
        if not mapped_sums.suits_rows(x) or self.is_watched or not all(map(is_plain_map, maps)):
            return False
        has_one_bias = all(each.bias is None for each in maps[1:])
        has_one_bias &= maps[0].bias is None or maps[0].bias is bias
        fits = mapped_sums.suits_weights(x.shape[1], [each.weight for each in maps], bias)
        return (
            has_one_bias and fits and mapped_sums.suits_sums(graph, self.reduction, x, edge_weight)
        )

    def read_edge_features(
        self, graph: Graph, edge_attr: Tensor | None, width: int | None
    ) -> Tensor | None:
        """`edge_attr` as [E, features], needed exactly if the layer has a `width` for it."""
        if not width and edge_attr is not None:
            raise ValueError("edge_attr was given, but the layer was built without edge_dim")
        return edge_features(graph, edge_attr) if width else None


def _is_matrix(x: Any) -> TypeGuard[Tensor]:
    return type(x) is Tensor and x.dim() == 2 and x.layout == torch.strided


def reset(module: Any) -> None:
    """Reset `module`, or failing that its parts."""
    if hasattr(module, "reset_parameters"):
        module.reset_parameters()
    elif isinstance(module, torch.nn.Module):
        for child in module.children():
            reset(child)


def pair(channels: Channels) -> tuple[int, int]:
    return (channels, channels) if isinstance(channels, int) else channels


def dense(x: Features) -> Tensor:
    return x.to_dense() if isinstance(x, SparseFeatures) else x


def nodes_first(x: Tensor) -> Tensor:
    """[..., N, F] -> [N, ..., F]: several signals on one graph are one wide signal."""
    return x if x.dim() == 2 else x.movedim(-2, 0)


def nodes_last(x: Tensor) -> Tensor:
    """The inverse of `nodes_first`."""
    return x if x.dim() == 2 else x.movedim(0, -2)


def edge_features(graph: Graph, edge_attr: Tensor | None) -> Tensor:
    """`edge_attr`, which the layer needs, as [E, features]."""
    if edge_attr is None:
        raise ValueError("this layer needs edge_attr")
    check_rows(graph, edge_attr, "edge_attr", graph.num_edges, "edges")
    return edge_attr.unsqueeze(1) if edge_attr.dim() == 1 else edge_attr
