"""A sparse linear layer on the CPU, whose batch comes before its nodes."""

from torch import Tensor

from graphnn.graph import Graph
from graphnn.kernels.cpu_only.panels.op import sparse_linear, suits_kernels
from graphnn.ops.edge_data import Matrix
from graphnn.ops.reductions.sums import Sum
from graphnn.ops.routes.call import Call
from graphnn.runtime.memory import reshaped

_OTHER_SHAPES = "it needs a sum over the last axis, a weight for each edge and a bias for each node"


def run(call: Call) -> Tensor | str:
    graph, x, weight, bias = call.graph, call.src, call.edge, call.plus
    if not isinstance(graph, Graph) or call.node_dim != -1 or type(call.reduction) is not Sum:
        return _OTHER_SHAPES
    if isinstance(weight, Matrix) and weight.values.dim() == 2:
        weight = weight.listed(graph, weight.values.dtype)
    if not (isinstance(x, Tensor) and isinstance(weight, Tensor)) or call.dst is not None:
        return _OTHER_SHAPES
    if x.shape[-1:] != (graph.num_src,) or weight.shape != (graph.num_edges,) or x.is_sparse:
        return _OTHER_SHAPES
    if bias is not None and not (isinstance(bias, Tensor) and bias.shape == (graph.num_dst,)):
        return _OTHER_SHAPES
    if graph.device.type != "cpu" or not suits_kernels(graph, x, weight, bias):
        return "it needs eager mode and float32 or float64 on the CPU"
    out = sparse_linear(graph, x.reshape(-1, graph.num_src), weight, bias)
    return out if x.dim() == 2 else reshaped(out, (*x.shape[:-1], graph.num_dst))
