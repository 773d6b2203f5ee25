"""A model's last layer: what goes into it is the model's embedding of a row."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from graphnn.data.graph_set import GraphSet
from graphnn.data.questions import Questions
from graphnn.data.task import Data, Task
from graphnn.models.node_network import NodeNetwork
from graphnn.models.typed_network import TypedNetwork
from graphnn.nn.graph.base import dense
from graphnn.ops import readout
from graphnn.ops.nodes.sparse_features import SparseFeatures
from graphnn.runtime.evaluation import keeping_modes
from graphnn.training.calling import Caller, Inputs, is_graph_layer
from graphnn.training.feeds import InBatches
from graphnn.training.planning import feed_for


@dataclass
class _LastCall:
    layer: Module | None = None
    given: Any = None

    def note(self, layer: Module, args: Any, kwargs: Any, out: Any) -> None:
        self.layer, self.given = layer, args[0] if args else next(iter(kwargs.values()))


def _may_be_head(part: Module) -> bool:
    if isinstance(part, torch.jit.ScriptModule):  # it takes no hook
        return False
    has_matrix = getattr(getattr(part, "weight", None), "ndim", 0) == 2
    has_weights = next(part.parameters(), None) is not None
    return has_matrix or (is_graph_layer(part) and has_weights)


@contextmanager
def _last_call(model: Module) -> Iterator[_LastCall]:
    """A graph layer ends after the maps within it, and so it is the one that counts."""
    last = _LastCall()
    with ExitStack() as hooks, keeping_modes(model), torch.no_grad():
        for part in filter(_may_be_head, model.eval().modules()):
            hooks.enter_context(part.register_forward_hook(last.note, with_kwargs=True))
        yield last


def head_of(model: Module, task: Task, data: Data) -> Module | None:
    feed = feed_for(model, task, data)
    with _last_call(model) as last:
        call = feed.caller if isinstance(data, Questions) else feed.caller.raw
        call(feed.inputs(torch.zeros(1, dtype=torch.int64, device="cpu"), 0))
    return last.layer


def embeddings(model: Module, task: Task, data: Data, rows: Tensor) -> Tensor | None:
    """[rows, width] on the CPU, or None if the last layer takes no row for each node or graph."""
    if isinstance(data, Questions):
        return _of_questions(model, task, data, rows)
    feed = feed_for(model, task, data, fanouts=())
    with _last_call(model) as last:
        embed = partial(_embedded, feed.caller, last)
        if not isinstance(data, GraphSet):
            found = embed(feed.inputs(rows, 0), data.graph.num_dst)
            return None if found is None else found[rows]
        parts = [embed(feed.inputs(part, 0), len(part)) for part in feed.parts(rows)]  # type: ignore[attr-defined]
    return None if any(part is None for part in parts) else torch.cat(parts)  # type: ignore[arg-type]


def _of_questions(model: Module, task: Task, data: Any, rows: Tensor) -> Tensor | None:
    """In a typed graph, only the default model is known to end with a layer on the asked kind."""
    feed: Any = feed_for(model, task, data)
    if not isinstance(model, TypedNetwork):
        return None
    with _last_call(model) as last:
        parts = []
        for part in feed.parts(rows) if isinstance(feed, InBatches) else [rows]:
            inputs = feed.caller.moved(feed.inputs(part, 0))
            feed.caller(inputs)
            found = model.smoothed(last.given, inputs.graph).to("cpu", feed.caller.dtype)
            parts.append(found[inputs.rows] if isinstance(feed, InBatches) else found[rows])
    return torch.cat(parts)


def _embedded(caller: Caller, last: _LastCall, inputs: Inputs, count: int) -> Tensor | None:
    inputs = caller.moved(inputs)
    caller.raw(inputs)
    rows = last.given
    if not isinstance(rows, Tensor | SparseFeatures) or rows.dim() != 2:
        return None
    rows = dense(rows).to(caller.dtype)
    if isinstance(caller.model, NodeNetwork):
        rows = caller.model.smoothed(rows, inputs.graph, inputs.edge_weight)
    if len(rows) != count and len(rows) == inputs.x.shape[0]:
        rows = readout(inputs.graph, rows, "mean")
    return rows.cpu() if len(rows) == count else None
