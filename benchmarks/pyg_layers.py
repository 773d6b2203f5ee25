"""Every message-passing layer of PyG that needs none of its compiled extensions, with its inputs.

The tests, the benchmark of `lift` and the table in docs/moving.md all come from this list.
"""

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch_geometric import nn as pyg
from torch_geometric.nn.models import attentive_fp, linkx, schnet, visnet

EDGE_WIDTH, RELATIONS, HEADS = 8, 4, 4
NEED_EXTENSIONS = ("DynamicEdgeConv", "FusedGATConv", "GravNetConv", "PANConv", "SplineConv")


class Inputs:
    """Random features for a graph. Those of floating point are made once, and take gradients."""

    def __init__(self, edges: Tensor, num_nodes: int, width: int, dtype: Any = None) -> None:
        self.edges, self.num_nodes, self.width = edges, num_nodes, width
        self.num_edges, self.options = edges.shape[1], {"dtype": dtype, "device": edges.device}
        self.leaves: dict[str, Tensor] = {}

    def leaf(self, name: str, *shape: int) -> Tensor:
        if name not in self.leaves:
            self.leaves[name] = torch.randn(shape, **self.options).requires_grad_()
        return self.leaves[name]

    def nodes(self, name: str, *row: int) -> Tensor:
        return self.leaf(name, self.num_nodes, *row)

    @property
    def x(self) -> Tensor:
        return self.nodes("x", self.width)

    @property
    def pos(self) -> Tensor:
        return self.nodes("pos", 3)

    @property
    def attr(self) -> Tensor:
        return self.leaf("attr", self.num_edges, EDGE_WIDTH)

    @cached_property
    def weight(self) -> Tensor:
        """Self-loops weigh alike: of a node's several, `gcn_norm` keeps the last thread's."""
        weights = torch.rand(self.num_edges, **self.options) + 0.1
        return weights.masked_fill(self.edges[0] == self.edges[1], 0.7)

    @cached_property
    def edge_type(self) -> Tensor:
        return torch.randint(RELATIONS, (self.num_edges,), device=self.edges.device)

    @cached_property
    def node_type(self) -> Tensor:
        return torch.randint(2, (self.num_nodes,), device=self.edges.device)

    @cached_property
    def fours(self) -> Tensor:
        """As many edges, with four to each of the first nodes, as `MeshCNNConv` needs."""
        count = self.num_edges // 4 * 4
        targets = torch.arange(count, device=self.edges.device) // 4 % self.num_nodes
        return torch.stack([self.edges[0, :count], targets])


class Case(NamedTuple):
    build: Callable[..., nn.Module]  # from the width, and any options
    arguments: Callable[[Inputs], tuple[Any, ...]] = lambda given: (given.x, given.edges)


def mlp(*widths: int) -> nn.Module:
    layers = [nn.Linear(widths[0], widths[1])]
    for before, after in pairwise(widths[1:]):
        layers += [nn.ReLU(), nn.Linear(before, after)]
    return nn.Sequential(*layers)


def _square(kind: Any, *args: Any, **defaults: Any) -> Callable[..., nn.Module]:
    return lambda width, **options: kind(width, width, *args, **defaults | options)


def _with_heads(kind: Any, *args: Any, **defaults: Any) -> Callable[..., nn.Module]:
    defaults |= {"heads": HEADS}
    return lambda width, **options: kind(width, width // HEADS, *args, **defaults | options)


def _no_width(kind: Any, *args: Any) -> Callable[..., nn.Module]:
    return lambda width, **options: kind(*args, **options)


def _one_width(kind: Any, *args: Any) -> Callable[..., nn.Module]:
    return lambda width, **options: kind(width, *args, **options)


def _with_attr(given: Inputs) -> tuple[Any, ...]:
    return given.x, given.edges, given.attr


def _with_type(given: Inputs) -> tuple[Any, ...]:
    return given.x, given.edges, given.edge_type


def _with_weight(given: Inputs) -> tuple[Any, ...]:
    return given.x, given.edges, given.weight


def _with_start(given: Inputs) -> tuple[Any, ...]:
    return given.x, given.nodes("start", given.width), given.edges


def _with_pos(given: Inputs) -> tuple[Any, ...]:
    return given.x, given.pos, given.edges


def _by_kinds(given: Inputs) -> tuple[Any, ...]:
    half = given.num_edges // 2
    edges = dict(zip(_KINDS[1], (given.edges[:, :half], given.edges[:, half:]), strict=True))
    return {"a": given.x, "b": given.nodes("other", given.width)}, edges


def _for_visnet(given: Inputs) -> tuple[Any, ...]:
    vectors, directions = given.nodes("vectors", 3, given.width), given.attr[:, :3]
    features = given.leaf("features", given.num_edges, given.width)
    return given.x, vectors, given.edges, given.weight, features, directions


def _pna(width: int, **options: Any) -> nn.Module:
    defaults = {
        "aggregators": ["mean", "min", "max", "std"],
        "scalers": ["identity", "amplification", "attenuation"],
    }
    return pyg.PNAConv(width, width, deg=torch.arange(8), **defaults | options)


def _rgat(width: int, **options: Any) -> nn.Module:
    layer = _with_heads(pyg.RGATConv, RELATIONS)(width, **options)
    nn.init.normal_(layer.l2)  # which PyG leaves as it found the memory
    return layer


_KINDS = ["a", "b"], [("a", "to", "b"), ("b", "to", "a")]

CASES: dict[str, Case] = {
    "AGNNConv": Case(_no_width(pyg.AGNNConv)),
    "APPNP": Case(_no_width(pyg.APPNP, 3, 0.1)),
    "ARMAConv": Case(_square(pyg.ARMAConv)),
    "CGConv": Case(_one_width(pyg.CGConv, EDGE_WIDTH), _with_attr),
    "ChebConv": Case(_square(pyg.ChebConv, 3)),
    "ClusterGCNConv": Case(_square(pyg.ClusterGCNConv)),
    "DNAConv": Case(_one_width(pyg.DNAConv), lambda g: (g.nodes("x", 2, g.width), g.edges)),
    "EGConv": Case(_square(pyg.EGConv, num_heads=HEADS)),
    "EdgeConv": Case(lambda w, **options: pyg.EdgeConv(mlp(2 * w, w, w), **options)),
    "FAConv": Case(_one_width(pyg.FAConv), _with_start),
    "FastRGCNConv": Case(_square(pyg.FastRGCNConv, RELATIONS), _with_type),
    "FeaStConv": Case(_square(pyg.FeaStConv, heads=2)),
    "FiLMConv": Case(_square(pyg.FiLMConv), _with_type),
    "GATConv": Case(_with_heads(pyg.GATConv)),
    "GATv2Conv": Case(_with_heads(pyg.GATv2Conv)),
    "GCN2Conv": Case(_one_width(pyg.GCN2Conv, 0.1), _with_start),
    "GCNConv": Case(_square(pyg.GCNConv)),
    "GENConv": Case(_square(pyg.GENConv)),
    "GINConv": Case(lambda w, **options: pyg.GINConv(mlp(w, w, w), **options)),
    "GINEConv": Case(
        lambda w, **options: pyg.GINEConv(mlp(w, w, w), edge_dim=EDGE_WIDTH, **options), _with_attr
    ),
    "GMMConv": Case(_square(pyg.GMMConv, EDGE_WIDTH, 2), _with_attr),
    "GatedGraphConv": Case(_one_width(pyg.GatedGraphConv, 2)),
    "GeneralConv": Case(_square(pyg.GeneralConv)),
    "GraphConv": Case(_square(pyg.GraphConv), _with_weight),
    "HANConv": Case(_square(pyg.HANConv, _KINDS, heads=HEADS), _by_kinds),
    "HEATConv": Case(
        _with_heads(pyg.HEATConv, 2, RELATIONS, 4, EDGE_WIDTH, 4),
        lambda g: (g.x, g.edges, g.node_type, g.edge_type, g.attr),
    ),
    "HGTConv": Case(_square(pyg.HGTConv, _KINDS, heads=HEADS), _by_kinds),
    "HypergraphConv": Case(_square(pyg.HypergraphConv)),
    "LEConv": Case(_square(pyg.LEConv), _with_weight),
    "LGConv": Case(_no_width(pyg.LGConv)),
    "MFConv": Case(_square(pyg.MFConv)),
    "MeshCNNConv": Case(_square(pyg.MeshCNNConv), lambda g: (g.x, g.fours)),
    "MixHopConv": Case(_square(pyg.MixHopConv)),
    "NNConv": Case(
        lambda w, **options: pyg.NNConv(w, 8, mlp(EDGE_WIDTH, 16, 8 * w), **options), _with_attr
    ),
    "PDNConv": Case(_square(pyg.PDNConv, EDGE_WIDTH, 16), _with_attr),
    "PNAConv": Case(_pna),
    "PPFConv": Case(
        lambda w, **options: pyg.PPFConv(mlp(w + 4, w, w), **options),
        lambda g: (g.x, g.pos.detach(), g.nodes("normal", 3).detach(), g.edges),
    ),
    "PointGNNConv": Case(
        lambda w, **options: pyg.PointGNNConv(mlp(w, 3), mlp(w + 3, w, w), mlp(w, w), **options),
        _with_pos,
    ),
    "PointNetConv": Case(
        lambda w, **options: pyg.PointNetConv(mlp(w + 3, w, w), **options), _with_pos
    ),
    "PointTransformerConv": Case(_square(pyg.PointTransformerConv), _with_pos),
    "RGATConv": Case(_rgat, _with_type),
    "RGCNConv": Case(_square(pyg.RGCNConv, RELATIONS), _with_type),
    "ResGatedGraphConv": Case(_square(pyg.ResGatedGraphConv)),
    "SAGEConv": Case(_square(pyg.SAGEConv)),
    "SGConv": Case(_square(pyg.SGConv, 2)),
    "SSGConv": Case(_square(pyg.SSGConv, 0.1, 2)),
    "SignedConv": Case(
        _square(pyg.SignedConv, first_aggr=True), lambda g: (g.x, *g.edges.chunk(2, dim=1))
    ),
    "SimpleConv": Case(_no_width(pyg.SimpleConv), _with_weight),
    "SuperGATConv": Case(lambda w, **options: _with_heads(pyg.SuperGATConv)(w, **options).eval()),
    "TAGConv": Case(_square(pyg.TAGConv)),
    "TransformerConv": Case(_with_heads(pyg.TransformerConv)),
    "WLConvContinuous": Case(_no_width(pyg.WLConvContinuous), _with_weight),
    # The layers inside PyG's models
    "CFConv": Case(
        lambda w: schnet.CFConv(w, w, w, mlp(EDGE_WIDTH, w, w), cutoff=2.0),
        lambda g: (g.x, g.edges, g.weight, g.attr),
    ),
    "GATEConv": Case(_square(attentive_fp.GATEConv, EDGE_WIDTH), _with_attr),
    "LabelPropagation": Case(_no_width(pyg.LabelPropagation, 3, 0.9)),
    "NeighborEmbedding": Case(
        lambda w: visnet.NeighborEmbedding(w, EDGE_WIDTH, cutoff=2.0),
        lambda g: (g.node_type, g.x, g.edges, g.weight, g.attr),
    ),
    "SparseLinear": Case(
        lambda w, nodes: linkx.SparseLinear(nodes, w), lambda g: (g.edges, g.weight)
    ),
    "ViS_MP": Case(lambda w: visnet.ViS_MP(HEADS, w, 2.0, None, False), _for_visnet),
}


def prepared(name: str, given: Inputs, **options: Any) -> tuple[nn.Module, tuple[Any, ...]]:
    """The layer, in the type and on the device of the inputs, and its arguments."""
    if name == "SparseLinear":  # which has a weight for each node
        options["nodes"] = given.num_nodes
    layer = CASES[name].build(given.width, **options)
    return layer.to(**given.options), CASES[name].arguments(given)
