"""A stack of sweeps. On chains, one of torch's operators does all of it."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.graph.levels import Packed, extremes, schedule
from graphnn.graph.structured.bands import Band
from graphnn.ops import messages
from graphnn.ops.core import propagate
from graphnn.ops.nodes.dropout import dropout
from graphnn.ops.routes.backend import chosen, note_dense, note_sweep, observing
from graphnn.ops.sweeps.cells import CELLS, State
from graphnn.ops.sweeps.sweep import in_order, sweep_in_order
from graphnn.runtime.modes import uncompiled
from graphnn.runtime.torchscript import refuse_jit_trace


class Stack(NamedTuple):
    """The options and weights of a `torch.nn.RNNBase`."""

    mode: str
    weights: list[Any]  # in the order of the `state_dict`
    widths: tuple[int, ...]  # of each part of the state
    has_bias: bool
    num_layers: int
    dropout: float
    training: bool
    bidirectional: bool


def sweep_stack(
    dag: Graph, stack: Stack, x: Tensor, initial: State | None, node_dim: int = 0
) -> tuple[Tensor, State]:
    """The last layer's h at each node, and every layer's state at each end of `dag`.

    Shapes: x [N, in], or [N, B, in] with the nodes on `node_dim`; each part of `initial` and of
    the final state [layers directions, ends B, width].

    The backward direction starts at the ends. What it ends with at the starts is averaged over
    each connected component and given to that component's ends, and `initial` goes the other way.
    """
    is_chain = type(dag) is Band and dag.is_chain
    is_fused = chosen() == "auto" and (is_chain or type(dag) is Packed)
    if is_chain and x.dim() == 2:
        out, final = sweep_stack(dag, stack, x.unsqueeze(1), initial)
        return out.squeeze(1), final
    if is_fused and dag.num_nodes:
        note_dense(dag, CELLS[stack.mode], "sum")
        return _fused(dag, stack, x, initial, node_dim)
    note_sweep(dag, CELLS[stack.mode], "sum")
    out, final = _swept(dag, stack, x.movedim(node_dim, 0), initial)
    return out.movedim(0, node_dim), final


def _check_state(stack: Stack, initial: State, rows: int) -> None:
    shapes = [[stack.num_layers * (1 + stack.bidirectional), rows, n] for n in stack.widths]
    if (found := [list(part.shape) for part in initial]) != shapes:
        raise ValueError(f"the initial state must have shapes {shapes}, not {found}")


def _fused(
    dag: Graph, stack: Stack, x: Tensor, initial: State | None, node_dim: int
) -> tuple[Tensor, State]:
    rows = int(dag.batch_sizes[0]) if type(dag) is Packed else x.shape[1 - node_dim]
    if initial is None:
        count = stack.num_layers * (1 + stack.bidirectional)
        initial = tuple(x.new_zeros(count, rows, width) for width in stack.widths)
    else:
        _check_state(stack, initial, rows)
    operator = getattr(torch._VF, stack.mode.lower())
    shared = initial if len(initial) > 1 else initial[0], stack.weights, *stack[3:]
    if type(dag) is Packed:
        found = operator(x, dag.batch_sizes, *shared)
    else:
        found = operator(x, *shared, node_dim == 1)
    return found[0], found[1:]


@uncompiled
def _swept(dag: Graph, stack: Stack, x: Tensor, initial: State | None) -> tuple[Tensor, State]:
    refuse_jit_trace()
    schedule(dag)  # a cycle is named before anything that follows from it
    starts, ends, start_parts, end_parts = extremes(dag)
    directions, batch = 1 + stack.bidirectional, x.shape[1:-1]
    if initial is not None:
        _check_state(stack, initial, len(ends) * batch.numel())
    size, finals = len(stack.weights) // (stack.num_layers * directions), []

    def across(state: State, here: Graph, there: Graph) -> State:
        means = (propagate(here, messages.copy, "mean", src=part) for part in state)
        return tuple(propagate(there.reversed(), src=mean) for mean in means)

    with observing(None):
        for layer in range(stack.num_layers):
            x = dropout(x, stack.dropout, stack.training and layer > 0)
            outputs = []
            for is_backward in range(directions):
                at = layer * directions + is_backward
                w_ih, w_hh, *rest = stack.weights[at * size : (at + 1) * size]
                b_ih, b_hh, *rest = rest if stack.has_bias else (None, None, *rest)
                cell = CELLS[stack.mode](w_ih, w_hh, b_ih, b_hh, *rest)
                graph = dag.reversed() if is_backward else dag
                own = cell.own_terms(in_order(graph, x))
                first = tuple(own[0].new_zeros(0, *batch, width) for width in stack.widths)
                if initial is not None:
                    first = tuple(s[at].reshape(len(ends), *batch, s.shape[-1]) for s in initial)
                    first = first if is_backward else across(first, end_parts, start_parts)
                    if is_backward:  # `sweep` takes them in node order
                        first = tuple(part[ends.argsort()] for part in first)
                state = sweep_in_order(graph, cell, own, first)
                last = tuple(
                    part.index_select(0, starts if is_backward else ends) for part in state
                )
                finals.append(across(last, start_parts, end_parts) if is_backward else last)
                outputs.append(state[0])
            x = torch.cat(outputs, -1) if stack.bidirectional else outputs[0]
    return x, tuple(torch.stack(parts).flatten(1, -2) for parts in zip(*finals, strict=True))
