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
    if dst is src and send is propagate and own_is_a_loop(graph, reduce, eps):
        return send(graph.with_self_loops(keep_existing=True), messages.copy, reduce, src=src)
    own = None if dst is None else own_term(dst, eps)
    return send(graph, messages.copy, reduce, src=src, plus=own)


def own_is_a_loop(graph: Graph, reduce: Reduction, eps: Tensor) -> bool:
    """As one more message it saves a pass over x each way, but takes listing the loops."""
    is_plain_sum = type(reduce) is Sum and graph.shared_ids
    return is_plain_sum and not graph.is_tiny() and _is_fixed_zero(eps)


def _is_fixed_zero(eps: Tensor) -> bool:
    """Reading a value would stall another device, and a tracer has none."""
    return is_plain_eager() and eps.is_cpu and not eps.requires_grad and eps.item() == 0
