"""Brings a call to the one layout that the kernels take: a row for each node and for each edge."""

from typing import Any

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.graph.structured.bands import Band
from graphnn.ops.checks import check_rows, checked_graph
from graphnn.ops.edge_data import EdgeData, Matrix
from graphnn.ops.messages import MaskedAttention, Relational
from graphnn.ops.relational import with_relations
from graphnn.ops.routes.call import Call, Runner
from graphnn.ops.sites.layouts import nodes_to_axis, nodes_to_front
from graphnn.ops.sites.signal import Signal
from graphnn.runtime.modes import is_plain_eager


def run(call: Call, on_rows: Runner) -> Any:
    if type(call.src) is Signal:
        return _from_signals(call, on_rows)
    node_dim, plus = call.node_dim, call.plus
    if not node_dim:
        return on_rows(_listed(call))
    call.src, call.dst = nodes_to_front(call.src, node_dim), nodes_to_front(call.dst, node_dim)
    call.graph = checked_graph(call.graph, call.src, call.dst, None)
    call.plus, call.node_dim = None, 0
    axis = node_dim - call.reduction.new_axes() if node_dim < 0 else node_dim
    out = nodes_to_axis(on_rows(_listed(call)), axis)
    return out if plus is None else out + plus.to(out.dtype)


def _from_signals(call: Call, on_rows: Runner) -> Signal:
    x, target, is_by_rule = call.src.rows(), call.graph.grids[1], isinstance(call.edge, EdgeData)
    call.src, call.dst = x, call.dst.rows() if isinstance(call.dst, Signal) else call.dst
    call.plus = None if call.plus is None else call.plus.expand(x.shape[1], -1)
    checked_graph(call.graph, call.src, call.dst, None)
    rows = on_rows(_listed(call))
    if rows.dim() != 3 or rows.shape[1] != x.shape[1]:
        raise ValueError(f"on a Signal, a message is [E, B, C], not [E, *{list(rows.shape[1:])}]")
    return Signal.from_rows(target, rows.to(x.dtype) if is_by_rule else rows)


def _listed(call: Call) -> Call:
    """The call, with a row of data for each edge."""
    message, edge = call.message, call.edge
    if type(message) is MaskedAttention and type(edge) is Matrix:
        call.graph = without_masked_edges(call.graph, edge.values)
        mask = edge.listed(call.graph, torch.float32)
        call.edge = None if is_plain_eager() and not (mask.requires_grad or mask.any()) else mask
    elif isinstance(edge, EdgeData):
        dtype = call.src.dtype if isinstance(call.src, Tensor) else torch.float32
        call.edge = edge.listed(call.graph, dtype)
    elif isinstance(message, Relational):
        call.edge = with_relations(
            call.graph, edge, message.matrices().shape[0], message.weight.dtype
        )
    if call.edge is not None:
        check_rows(call.graph, call.edge, "edge", call.graph.num_edges, "edges")
    return call


def without_masked_edges(graph: Graph, mask: Tensor) -> Graph:
    """`graph` less the edges where `mask` [num_dst, num_src] is -inf, if it has that shape."""
    if mask.shape != (graph.num_dst, graph.num_src) or not is_plain_eager():
        return graph
    if isinstance(graph, Band) and graph.is_complete:
        edges = (~mask.isneginf()).nonzero().T.flip(0)
    else:
        edges = graph.edge_index
        edges = edges[:, ~mask[edges[1], edges[0]].isneginf()]
    return Graph(edges, (graph.num_src, graph.num_dst))
