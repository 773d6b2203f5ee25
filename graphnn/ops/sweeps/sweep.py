"""Message passing in order, along a directed acyclic graph."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from graphnn.graph import Graph, as_graph
from graphnn.graph.levels import Level, pairing, schedule
from graphnn.ops.checks import Operand, check_rows, count_rows
from graphnn.ops.core import propagate
from graphnn.ops.routes.backend import note_sweep, observing
from graphnn.ops.sites.layouts import each
from graphnn.runtime.modes import uncompiled
from graphnn.runtime.torchscript import not_scriptable, refuse_jit_trace

Step = Callable[[Graph, Any, Any], Any]


@not_scriptable
@uncompiled
def sweep(dag: Graph | Tensor, step: Step, inputs: Operand, initial: Operand = None) -> Any:
    """state[i] = step of inputs[i] and of the states of the nodes with an edge into i

    Nodes are visited a level at a time, each after all that lead to it. A cycle is an error.

    Args:
        dag: a `Graph`, or a raw [2, E] `edge_index`.
        step: `step(level, states, inputs)` returns the states of a level's nodes. `level` is a
            bipartite graph into those nodes, and `states` has a row for each of its sources, so
            `propagate(level, src=states)` sums what arrives.
        inputs: a tensor, or a tuple of them, with a row for each node.
        initial: a state to send to each node that no edge enters, with a row for each in node
            order. Without it those nodes get no message, and `states` is `inputs` with no rows.
            If states are shaped otherwise, pass a state with no rows.

    Returns:
        The states, with a row for each node.
    """
    refuse_jit_trace()
    dag = as_graph(dag, count_rows(inputs))
    check_rows(dag, inputs, "inputs", dag.num_dst, "nodes")
    note_sweep(dag, step, "the step's own")
    return sweep_in_order(dag, step, in_order(dag, inputs), initial)


def in_order(dag: Graph, operand: Any) -> Any:
    """The rows of `operand`, level by level."""
    order = schedule(dag).order
    return operand if order is None else each(lambda x: x.index_select(0, order), operand)


def sweep_in_order(dag: Graph, step: Step, inputs: Operand, initial: Operand) -> Any:
    """`sweep`, for `inputs` that are `in_order`."""
    levels, _, position = schedule(dag)
    sizes = [level.graph.num_dst for level in levels]
    # Each state is passed on by reference, so no level copies or waits for all the others.
    arrivals: list[Any] = [[] for _ in levels]
    arrivals[0].append(each(lambda x: x[:0], inputs) if initial is None else initial)
    states = []
    with observing(None):
        for at, (level, own) in enumerate(zip(levels, _split(inputs, sizes), strict=True)):
            graph = level.graph
            if at == 0 and count_rows(initial):
                check_rows(dag, initial, "initial", sizes[0], "nodes that no edge enters")
                graph = pairing(sizes[0], dag.device)
            state = step(graph, _join(arrivals[at]), own)
            check_rows(dag, state, "the step's result", sizes[at], "nodes at this level")
            arrivals[at] = None
            states.append(state)
            for receiver, part in zip(level.receivers, _sent(level, state), strict=True):
                arrivals[receiver].append(part)
    out = _join(states)
    return out if position is None else each(lambda x: x.index_select(0, position), out)


def _sent(level: Level, state: Any) -> list[Any]:
    senders = level.senders
    if not level.counts:
        return []
    if isinstance(senders, Graph):
        state = each(lambda x: _copied(senders, x), state)
    elif senders is not None:
        state = each(lambda x: x.index_select(0, senders), state)
    return _split(state, level.counts)


def _copied(graph: Graph, x: Tensor) -> Tensor:
    return propagate(graph, src=x) if x.is_floating_point() else x[graph.edge_index[0]]


def _split(operand: Any, sizes: list[int]) -> list[Any]:
    if len(sizes) == 1 or operand is None:
        return [operand] * len(sizes)
    if isinstance(operand, tuple):
        return list(zip(*(_split(item, sizes) for item in operand), strict=True))
    return list(operand.split(sizes))


def _join(parts: list[Any]) -> Any:
    if len(parts) == 1 or parts[0] is None:
        return parts[0]
    if isinstance(parts[0], tuple):
        return tuple(_join(list(items)) for items in zip(*parts, strict=True))
    return torch.cat(parts)
