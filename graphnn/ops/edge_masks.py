"""Message passing for a tool that scales the messages, or looks at them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.ops import messages
from graphnn.ops.checks import check_device
from graphnn.ops.core import Message, map_edges, propagate
from graphnn.ops.reductions import Reduce
from graphnn.ops.relational import with_relations

Send = Callable[..., Tensor]
"""`propagate`, or something with its arguments."""


@dataclass(eq=False)
class Watched:
    """`propagate`, where each message passes through the `edits` and is multiplied by its `mask`.

    An edit takes all the messages [E, ...], and gives new ones or None. A mask alone stays fused.
    """

    mask: Tensor | None
    edits: Sequence[Callable[[Tensor], Tensor | None]]

    def __call__(
        self,
        graph: Graph,
        message: Message = messages.copy,
        reduce: Reduce = "sum",
        *,
        src: Any = None,
        dst: Any = None,
        edge: Any = None,
        plus: Tensor | None = None,
    ) -> Tensor:
        if isinstance(message, messages.Relational):
            edge = with_relations(graph, edge, message.weight.shape[0], message.weight.dtype)
        if self.edits:
            rows = map_edges(graph, message, src=src, dst=dst, edge=edge)
            for edit in self.edits:
                edited = edit(rows)
                rows = rows if edited is None else edited
            message, src, dst, edge = messages.copy_edge, None, None, rows
        if self.mask is not None:
            message, edge = partial(masked, message), (edge, self.mask)
        return propagate(graph, message, reduce, src=src, dst=dst, edge=edge, plus=plus)


def masked(message: Message, src: Any, dst: Any, edge: tuple[Any, Tensor]) -> Any:
    """The message times its edge's factor. Under softmax that is the value, and not the score."""
    data, factor = edge
    out = message(src, dst, data)
    if isinstance(out, tuple):
        return out[0], messages.scaled(out[1], None, factor)
    return messages.scaled(out, None, factor)


def factors(graph: Graph, mask: Tensor, renews_loops: bool) -> Tensor:
    """A `mask` [E] on `graph`, for its edges or else for those of `graph.with_self_loops()`.

    As in PyG, the new loops have factor 1, unless the graph had as many loops as nodes.
    """
    if mask.shape != (graph.num_edges,):
        raise ValueError(
            f"the edge mask has shape {list(mask.shape)}, but this layer was given "
            f"{graph.num_edges} edges; set its `explain` to False to leave it unmasked"
        )
    check_device(graph, mask, "the edge mask")
    if not (renews_loops and graph.shared_ids):
        return mask
    others, last_loop = graph.loops()
    loops = mask.new_ones(last_loop.shape)
    if others.shape[0] + last_loop.shape[0] == graph.num_edges:
        loops = torch.where(last_loop >= 0, mask[last_loop], loops)
    return torch.cat([mask.index_select(0, others), loops])
