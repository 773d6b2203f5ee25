"""The route of `receptive_field`: every edge carries a gradient, and nothing else does."""

from typing import Any

from torch import Tensor

from graphnn.graph import Graph
from graphnn.ops import messages
from graphnn.ops.edge_data import Matrix
from graphnn.ops.reductions import Reduction, Several, Softmax
from graphnn.ops.reductions.extremes import Winner
from graphnn.ops.reductions.several import Keep
from graphnn.ops.reductions.sums import MEAN
from graphnn.ops.routes import dense_matrices
from graphnn.ops.routes.call import Call
from graphnn.ops.routes.to_rows import without_masked_edges


def run(call: Call) -> Any:
    """Changes the call for the routes that follow. A whole linear layer is too large to list."""
    call.reduction = _through_every_edge(call.reduction)
    if type(call.edge) is Matrix and type(call.message) is messages.MaskedAttention:
        call.graph = without_closed_edges(call.graph, call.edge.values)
    elif type(call.edge) is Matrix and call.node_dim == -1:
        return dense_matrices.run(call)
    return "the next route runs it"


def without_closed_edges(graph: Graph, mask: Tensor) -> Graph:
    """A weight of zero would still be a path, so an edge goes if every head's mask is -inf."""
    if not Matrix(mask).fits(graph):
        return graph
    most_open = mask.reshape(-1, *mask.shape[-2:]).amax(0)
    return without_masked_edges(graph, most_open.expand(graph.num_dst, -1))


def _through_every_edge(reduction: Reduction) -> Reduction:
    if isinstance(reduction, Several):
        return Several((MEAN,) * len(reduction.parts), reduction.is_stacked)
    return reduction if isinstance(reduction, Softmax | Keep | Winner) else MEAN
