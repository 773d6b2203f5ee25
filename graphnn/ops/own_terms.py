"""The term (1 + eps) x_i that a node adds to its messages, as in GIN. Mostly eps is a fixed 0."""

from torch import Tensor

from graphnn.graph import Graph
from graphnn.ops import messages
from graphnn.ops.core import propagate
from graphnn.ops.edge_masks import Send
from graphnn.ops.reductions import Reduction
from graphnn.ops.reductions.sums import Sum
from graphnn.runtime.modes import is_plain_eager


def own_term(x: Tensor, eps: Tensor) -> Tensor:
    """(1 + eps) x, which may be `x` itself."""
    return x if _is_fixed_zero(eps) else (1 + eps) * x


def gather_with_own(
    graph: Graph, reduce: Reduction, src: Tensor, dst: Tensor | None, eps: Tensor, send: Send
) -> Tensor:
    """out[i] = (1 + eps) dst[i] + reduce over edges (j, i) of src[j]"""
    own = None if dst is None else own_term(dst, eps)
    is_plain_sum = type(reduce) is Sum and send is propagate
    if own is src and graph.shared_ids and is_plain_sum and not graph.is_tiny():
        # As one more message, which saves a pass over x each way, but takes listing the loops.
        graph, own = graph.with_self_loops(keep_existing=True), None
    return send(graph, messages.copy, reduce, src=src, plus=own)


def _is_fixed_zero(eps: Tensor) -> bool:
    """Reading a value would stall another device, and a tracer has none."""
    return is_plain_eager() and eps.is_cpu and not eps.requires_grad and eps.item() == 0
