"""A built-in message is traced once for each layout of its operands, and runs as a kernel."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from graphnn.ops.checks import check_device
from graphnn.ops.messages import kind_of
from graphnn.ops.reductions import Reduction
from graphnn.ops.routes.call import MANY, Call
from graphnn.ops.sites.layouts import each
from graphnn.ops.tracing import launching
from graphnn.ops.tracing.plans import Plan, plan_of
from graphnn.ops.tracing.terms import NotTraced, plain_torch
from graphnn.ops.tracing.tracer import Trace
from graphnn.runtime.modes import mode


def run(call: Call) -> Any:
    if is_dynamo_compiling():
        # Imported here, by the tracer, because the module needs torch._dynamo.
        from graphnn.ops.routes.compiled import built_in

        return built_in(call)
    kind = kind_of(call.message)
    rows = call.rows or call.describe_rows(kind, mode())
    return _traced_once(kind, call.reduction, rows.operands, rows.setting)(call)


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
        trace = Trace(MANY, call.graph.device)
        with plain_torch():
            blanks = each(_blank, (call.src, call.dst, call.edge))
        try:
            trace.run(call.message, *blanks)
        except (NotTraced, Exception) as error:  # running as written will raise the caller's own
            return f"it could not be traced: {error}"
        names = {id(x): name for name, x in getattr(call.message, "__dict__", {}).items()}
        extras = dict(enumerate(trace.inputs[num_operands:], num_operands))
        self.fields = {at: names[id(x)] for at, x in extras.items() if isinstance(x, Tensor)}
        self.constants = [None if at in self.fields else x for at, x in extras.items()]
        self.plan = plan_of(trace.result, call.reduction, getattr(call.message, "hoists", True))
        return self.plan


@lru_cache(maxsize=1 << 12)
def _traced_once(message: Any, reduction: Reduction, *layouts: Any) -> _TracedOnce:
    return _TracedOnce()


def _blank(x: Tensor) -> Tensor:
    return torch.empty((1, *map(int, x.shape[1:])), dtype=x.dtype, device="cpu")


def _flat(operands: tuple[Any, ...]) -> list[Any]:
    found = []
    for x in operands:
        if isinstance(x, tuple):
            found += _flat(x)
        elif x is not None:
            found.append(x)
    return found
