"""Exact results on a graph of any size, computed a layer at a time."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from graphnn.graph import Block, Graph
from graphnn.graph.pairing import both_ways
from graphnn.graph.sampling.sampler import Sampler, node_list
from graphnn.models.committees import Choice
from graphnn.models.layered import edge_data
from graphnn.ops.nodes.sparse_features import Features, sent_features
from graphnn.runtime.evaluation import keeping_modes
from graphnn.runtime.memory import total_memory
from graphnn.training import workers
from graphnn.training.placement import casting

BLOCK_NUMBERS = 1 << 28
"""About the most numbers in the features of a block's sources."""
_BYTES_PER_NUMBER = 64  # of memory: a layer makes several copies, and its results need the rest


def infer_by_layer(
    model: Module, x: Tensor, graph: Graph, nodes: Any = None, edge_attr: Tensor | None = None
) -> Tensor:
    """`model(x, graph)[nodes]` in evaluation mode, with one block at a time on the device.

    The result is on the CPU. `model` is a `GCN`, `GraphSAGE`, `GAT`, `GIN` or other `Layered`.
    """
    if isinstance(model, Choice):
        return sum(
            w * infer_by_layer(each, x, graph, nodes, edge_attr) for each, w in model.on_graph()
        )  # type: ignore[return-value]
    if not getattr(model, "takes_blocks", False):
        raise TypeError(
            f"a {type(model).__name__} does not run a layer at a time; see models.Layered"
        )
    if len(x) != graph.num_nodes:
        raise ValueError(f"x has {len(x)} rows, which does not fit {graph}")
    rows = torch.arange(len(x)) if nodes is None else node_list(nodes, len(x), "nodes")
    graph = both_ways(graph) if getattr(model, "two_way", False) else graph
    with keeping_modes(model), torch.no_grad():
        return by_layer(model.eval(), x.__getitem__, graph, rows, edge_attr, False)


def by_layer(
    model: Any, read: Callable[[Tensor], Features], graph: Graph, rows: Tensor,
    edge_attr: Tensor | None, is_shared: bool,
) -> Tensor:  # fmt: skip
    """Each layer runs once, at the nodes that the next needs. `read` gives the nodes' features."""
    sampler, weight = Sampler(graph, [-1]), next(model.parameters())
    device = weight.device
    memory = min(total_memory(torch.device("cpu")), total_memory(device))
    budget = min(BLOCK_NUMBERS, memory // _BYTES_PER_NUMBER)
    needed = [rows.unique()]
    while len(needed) < model.num_layers:
        is_needed = torch.zeros(graph.num_nodes, dtype=torch.bool, device="cpu")
        for part in _parts(sampler, needed[0], 16, budget):
            is_needed[sampler.blocks(part, 0)[0].nodes] = True
        needed.insert(0, is_needed.nonzero().squeeze(1))

    def run(depth: int, block: Block) -> Tensor:
        h, block = sent_features(read(block.nodes).to(weight.dtype), device), block.to(device)
        own = {k: z.to(weight.dtype) for k, z in edge_data(block, True, None, edge_attr).items()}
        with casting(device):
            return model.layer(depth, h, block, **own).to("cpu", weight.dtype)

    for depth, targets in enumerate(needed):
        empty = run(depth, sampler.blocks(targets[:0], 0)[0])
        out = empty.new_zeros(graph.num_nodes, *empty.shape[1:])
        own = targets.tensor_split(workers.count())[workers.rank()] if is_shared else targets
        width = max(read(targets[:0]).shape[-1], out.shape[-1])
        for part in _parts(sampler, own, width, budget):
            out[part] = run(depth, sampler.blocks(part, 0)[0])
        read = (workers.total(out) if is_shared else out).__getitem__
    return out[rows]


def _parts(sampler: Sampler, targets: Tensor, width: int, budget: int) -> Iterator[Tensor]:
    """As many targets at a time as keep a block's sources within `budget` numbers."""
    starts, most = sampler.graph.csr().offsets, max(budget // max(width, 1), 1)
    if sampler.num_nodes <= most:
        most = max(most, budget // 16)  # only the edges need a bound
    ends = (starts[targets + 1] - starts[targets] + 1).cumsum(0)
    yield from targets.split((ends // most).unique_consecutive(return_counts=True)[1].tolist())
