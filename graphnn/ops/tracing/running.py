"""Runs a message that has no hand-written kernel by the best means that its trace allows."""

import gc
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.kernels.devices import FLOATS
from graphnn.kernels.edgewise import Edgewise
from graphnn.kernels.generated.op import evaluate as run_program
from graphnn.kernels.layout import align
from graphnn.ops.degree import degree_power
from graphnn.ops.fused import gather
from graphnn.ops.reductions import Reduction, Softmax
from graphnn.ops.tracing.chunks import chunks_of, in_chunks
from graphnn.ops.tracing.plans import Kernels, Plan, plan_of
from graphnn.ops.tracing.terms import (
    DST,
    SRC,
    NotTraced,
    Term,
    evaluate,
    parts_of,
    replaced,
    terms_in,
)
from graphnn.ops.tracing.tracer import Trace
from graphnn.runtime.memory import reshaped
from graphnn.runtime.modes import is_plain_eager

MIN_EDGES = 256  # below this, compiling would never be repaid
CHUNK_NUMBERS = {"cpu": 1 << 20, "cuda": 1 << 25}  # in one value of one chunk
STORED_CHUNKS = 8  # a message is chunked only if it would fill more

Reduce = Callable[[Edgewise, Any], Any]
"""The reduction of the messages on a graph."""

# A message that keeps failing to trace is no longer tried, since each try runs part of it twice.
_FAILURES: "WeakKeyDictionary[Any, dict[Any, tuple[int, str]]]" = WeakKeyDictionary()
MAX_TRIES = 2  # the first may only have initialised a lazy module


def run(
    graph: Graph, message: Any, reduce: Reduction | None, operands: tuple[Any, ...], finish: Reduce
) -> tuple[Any, str]:
    """The result, or None if the message must run as written; and what happened, for `explain`."""
    if graph.num_edges < max(MIN_EDGES, 2):
        return None, f"it runs as written, which is quickest below {MIN_EDGES} edges"
    if not is_plain_eager() or graph.is_traced() or torch.is_autocast_enabled(graph.device.type):
        return None, "it runs as written under autocast, tracing and torch.func"
    tries, why = 0, ""
    if _FAILURES:
        owner, key = _identity(message)
        tries, why = _FAILURES.get(owner, {}).get(key, (0, ""))
    if tries >= MAX_TRIES:
        return None, why
    trace, why = Trace(graph.num_edges, graph.device), ""
    try:
        trace.run(message, *operands)
    except NotTraced as error:
        why = f"it runs whole, because {error}"
    except Exception as error:  # if it is the message's own, running as written raises it again
        why = f"it runs whole, because tracing it raised {type(error).__name__}: {error}"
    if why:
        owner, key = _identity(message)
        _FAILURES.setdefault(owner, {})[key] = tries + 1, why
    for stand_in in trace.escaped():
        _make_real(graph, trace, stand_in)
    if why or not _fits(trace.result, reduce):
        return None, why
    name = "softmax" if isinstance(reduce, Softmax) else reduce
    plan = plan_of(trace.result, name, isinstance(reduce, Softmax) and reduce.dropout > 0)
    inputs, budget = _on_used_nodes(graph, plan, trace.inputs), CHUNK_NUMBERS[graph.device.type]
    known: dict[Term, Any] = {}
    is_chunked = reduce is not None and graph.num_edges * plan.width > STORED_CHUNKS * budget
    is_bulky = is_chunked and graph.num_edges * plan.edge_growth > STORED_CHUNKS * budget
    if plan.kernels is not None and not is_bulky:
        values = [
            _leaf(graph, evaluate(term, inputs, known), term, shape, plan.kernels.dtype)
            for term, shape in plan.kernels.leaves
        ]
        return _fused(
            graph, plan, plan.kernels, reduce, values
        ), "one fused kernel, generated from it"
    values = [evaluate(term, inputs, known) for term in plan.hoisted]
    if type(plan.result) is Term and plan.result.side == SRC and isinstance(reduce, str):
        return gather(
            graph, reduce, values[0], None, None, None, None
        ), "it runs once per node, and is then gathered by one fused kernel"

    def on_edges(graph: Graph, values: Sequence[Any]) -> Any:
        steps = Edgewise(graph, use_kernels=True)
        rows = {t: _to_edges(steps, t, x) for t, x in zip(plan.hoisted, values, strict=True)}
        return finish(steps, replaced(plan.result, lambda term: evaluate(term, (), rows)))

    why = plan.obstacle or (
        "its edge features grow too wide to store" if is_bulky else "it has one side"
    )
    if not is_chunked:
        return on_edges(graph, values), f"it runs with a row per edge, because {why}"
    chunks = chunks_of(graph, 1 << (budget // plan.width or 1).bit_length() - 1)
    out = in_chunks(chunks, on_edges, [term.side for term in plan.hoisted], values)
    return out, f"it runs in {len(chunks)} chunks, with recomputation, because {why}"


def _identity(message: Any) -> tuple[Any, Any]:
    """The module that a message belongs to, or else its code; and the code and mode."""
    function = getattr(message, "func", message)
    code = getattr(function, "__code__", None) or type(function)
    owner = getattr(function, "__self__", function)
    if not isinstance(owner, torch.nn.Module):
        held = gc.get_referents(*(getattr(function, "__closure__", None) or ()))
        owner = next((each for each in held if isinstance(each, torch.nn.Module)), code)
    return owner, (id(code), getattr(owner, "training", None))


def _fits(result: Any, reduce: Reduction | None) -> bool:
    """Whether the reduction can take this result. If not, the usual checks say why."""
    if type(result) is Term:
        return result.dtype in FLOATS and not isinstance(reduce, Softmax)
    terms = list(terms_in(result))
    if not terms or any(term.dtype not in FLOATS for term in terms):
        return False
    if isinstance(reduce, Softmax):
        return len(terms) == 2 and result == tuple(terms)
    return reduce is None


def _to_edges(steps: Edgewise, term: Term, x: Any) -> Any:
    if term.side in (SRC, DST):
        return steps.from_sources(x) if term.side == SRC else steps.from_targets(x)
    return x


def _make_real(graph: Graph, trace: Trace, stand_in: Any) -> None:
    """Give a value that the message kept, such as its attention weights, its real contents."""
    steps = Edgewise(graph, use_kernels=True)
    leaves = [term for term in parts_of(stand_in.term) if term.function is None]
    rows = {term: _to_edges(steps, term, trace.inputs[term.position]) for term in leaves}
    torch.utils.swap_tensors(stand_in, evaluate(stand_in.term, (), rows).clone())


def _on_used_nodes(graph: Graph, plan: Plan, inputs: list[Any]) -> list[Any]:
    """The inputs, with each node that has no edge standing in for one that has.

    Work that left the edges would otherwise see such nodes, where it may be undefined: the root
    of a degree of zero, say. Its gradient, zero times infinity, would then be NaN.
    """
    if not torch.is_grad_enabled():
        return inputs
    for term in plan.node_inputs:
        side = graph.reversed() if term.side == SRC else graph

        def build(side: Graph = side) -> tuple[Tensor, Tensor]:
            degree = side.csr().offsets.diff()
            return (degree == 0).nonzero().squeeze(1), degree.argmax().view(1)

        unused, used = side.derive("unused", build)
        if len(unused):
            x = inputs[term.position]
            spare = x.detach()[used].expand(len(unused), *x.shape[1:])
            inputs[term.position] = x.index_copy(0, unused, spare)
    return inputs


def _leaf(graph: Graph, x: Any, term: Term, shape: Any, dtype: torch.dtype) -> Any:
    if term.shape is None:
        return float(x)
    # The shapes in a trace come from samples, and the kernel does not check its bounds.
    count = (
        graph.num_src
        if term.side == SRC
        else graph.num_dst
        if term.side == DST
        else graph.num_edges
    )
    if x.shape != ((count, *term.shape) if term.side else term.shape):
        raise ValueError(f"the message's {term.name} gave an unexpected shape, {list(x.shape)}")
    if shape is not None:
        aligned = (*[1] * len(shape), *term.shape)[len(term.shape) :]
        rows = x.shape[:1] if term.side else ()
        x = x.reshape(*rows, *aligned).expand(*rows, *shape)
    is_readable = x.dtype == dtype or (dtype == torch.float32 and x.dtype in FLOATS[2:])
    return x if is_readable else x.to(dtype)


def _fused(
    graph: Graph, plan: Plan, kernels: Kernels, reduce: Reduction | None, values: list[Any]
) -> Any:
    dtype = kernels.dtype
    if graph.device.type != "cpu":  # torch lets a scalar on the CPU meet any device
        values = [x if type(x) is float else x.to(graph.device) for x in values]
    if isinstance(reduce, Softmax):
        assert kernels.peak is not None
        with torch.no_grad():
            peak = run_program(graph, kernels.peak, dtype, values)[0]
        values.append(peak.clamp_(min=torch.finfo(dtype).min))
        if reduce.dropout:
            ones = peak.new_ones(graph.num_edges, *peak.shape[1:])
            values.append(Edgewise(graph, True).drop(ones, reduce.seed(peak), reduce.dropout))
        total, mass = run_program(graph, kernels.program, dtype, values)
        return _shaped(
            total * align(torch.where(mass == 0, 1.0, mass).reciprocal(), total), plan.result[1]
        )
    if reduce == "mean":
        values.append(degree_power(graph, -1.0, dtype))
    outs = run_program(graph, kernels.program, dtype, values)
    if reduce is None:
        remaining = iter(outs)
        return replaced(plan.result, lambda term: _shaped(next(remaining), term))
    return _shaped(0.0 - outs[0] if reduce == "min" else outs[0], plan.result)


def _shaped(out: Tensor, term: Term) -> Tensor:
    if out.shape[1:] != term.shape:
        out = reshaped(out, (out.shape[0], *term.shape))
    return out if out.dtype == term.dtype else out.to(term.dtype)
