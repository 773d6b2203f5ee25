"""A built-in message is traced once for each layout of its operands, and runs as a kernel."""

import sys
from functools import lru_cache
from typing import Any

from torch import Tensor

from graphnn.ops.checks import check_device
from graphnn.ops.messages import kind_of
from graphnn.ops.reductions import Reduction
from graphnn.ops.routes.call import Call, Rows, Runner, Situation
from graphnn.ops.tracing import launching
from graphnn.ops.tracing.plans import Plan, plan_of
from graphnn.ops.tracing.terms import NotTraced
from graphnn.ops.tracing.tracer import Trace
from graphnn.runtime.modes import DYNAMO, EAGER, TRANSFORMED, mode, setting

_MANY = sys.maxsize  # edges, where their number is not known or must not matter


def offer(situation: Situation) -> Runner:
    if situation.mode == DYNAMO:
        return _under_dynamo
    assert situation.rows is not None
    return _traced_once(situation.message, situation.reduction, *situation.rows[2:])


def run(call: Call) -> Any:
    """The same, for a step of another route."""
    if (now := mode()) == DYNAMO:
        return _under_dynamo(call)
    kind = kind_of(call.message)
    return _traced_once(kind, call.reduction, *rows_of(call, kind, now)[2:])(call)


def _under_dynamo(call: Call) -> Any:
    # Imported here, by the tracer, because the module needs torch._dynamo.
    from graphnn.ops.routes.compiled import built_in

    return built_in(call)


def rows_of(call: Call, kind: Any, now: str) -> Rows:
    """The facts about a call on rows. `kind` is its message's, and `now` is the mode."""
    graph = call.graph
    if now == DYNAMO:
        return Rows(graph.device, _MANY, None, None)
    is_counted = now == EAGER or now == TRANSFORMED
    bound = 1 << graph.num_given_edges().bit_length() if is_counted else _MANY
    layout = _layout if is_counted else _layout_while_tracing
    operands: tuple[Any, ...] = layout(call.src), layout(call.dst), layout(call.edge)
    if isinstance(kind, type) and hasattr(call.message, "__dict__"):
        fields = vars(call.message).values()
        operands += tuple([layout(x[None]) if isinstance(x, Tensor) else x for x in fields])
    return Rows(graph.device, bound, operands, setting(graph.device))


def _layout(operand: Any) -> Any:
    if operand is None:
        return None
    if isinstance(operand, tuple):
        return tuple([_layout(each) for each in operand])
    return operand.dtype, operand.shape[1:]


def _layout_while_tracing(operand: Any) -> Any:
    """A size within a row becomes a constant of the trace."""
    if isinstance(operand, Tensor):
        return operand.dtype, tuple(map(int, operand.shape[1:]))
    return operand and tuple(map(_layout_while_tracing, operand))


class _TracedOnce:
    """Runs calls that differ only in their graphs and in their tensors' numbers."""

    def __init__(self) -> None:
        self.plan: Plan | str | None = None
        self.constants: list[Any] = []  # the trace's inputs after the operands
        self.fields: dict[int, str] = {}  # those among them that are the message's tensors

    def __call__(self, call: Call) -> Any:
        inputs = _flat((call.src, call.dst, call.edge))
        plan = self.plan or self._trace(call, len(inputs))
        if isinstance(plan, str):
            return plan
        inputs += self.constants
        for at, name in self.fields.items():
            inputs[at] = getattr(call.message, name)
            check_device(call.graph, inputs[at], f"the message's {name}")
        return launching.run_kernel(call, plan, inputs)

    def _trace(self, call: Call, num_operands: int) -> Plan | str:
        trace = Trace(_MANY, call.graph.device)
        try:
            trace.run(call.message, call.src, call.dst, call.edge)
        except (NotTraced, Exception) as error:  # running as written will raise the caller's own
            return f"it could not be traced: {error}"
        names = {id(x): name for name, x in getattr(call.message, "__dict__", {}).items()}
        extras = dict(enumerate(trace.inputs[num_operands:], num_operands))
        self.fields = {at: names[id(x)] for at, x in extras.items() if isinstance(x, Tensor)}
        self.constants = [None if at in self.fields else x for at, x in extras.items()]
        self.plan = plan_of(trace.result, call.reduction)
        return self.plan


@lru_cache(maxsize=1 << 12)
def _traced_once(message: Any, reduction: Reduction, *layouts: Any) -> _TracedOnce:
    return _TracedOnce()


def _flat(operands: tuple[Any, ...]) -> list[Any]:
    found = []
    for x in operands:
        if isinstance(x, tuple):
            found += _flat(x)
        elif x is not None:
            found.append(x)
    return found
