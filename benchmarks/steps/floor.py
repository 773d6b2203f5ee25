"""The least time for a step: its products at the peak rate, and its bytes at that of a copy."""

from functools import cache, partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

from benchmarks.timing import Step, seconds
from graphnn.graph import Graph
from graphnn.graph.structured.rows import Rows
from graphnn.kernels.program import launching


@cache
def peaks() -> tuple[float, float]:
    """Operations a second in `torch.mm`, and bytes a second read and written by a copy."""
    square, large = torch.randn(2, 2048, 2048), torch.randn(2, 1 << 26)
    product = partial(torch.mm, square[0], square[0], out=square[1])
    copy = partial(large[1].copy_, large[0])
    least = [min(seconds(step) for _ in range(10)) for step in (product, copy)]
    return 2 * 2048**3 / least[0], large.nbytes / least[1]


class _Counter(TorchDispatchMode):
    """The bytes are those of each operand and result of a product or a graph kernel, once."""

    operations = size = 0

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        out = op(*args, **kwargs or {})
        if op.overloadpacket not in flop_registry:
            return out
        self.operations += flop_registry[op.overloadpacket](*args, **kwargs or {}, out_val=out)
        return self._counted(args, out)

    def launch(self, graph: Graph, program: Any, inputs: Any) -> Any:
        out = launching.launch(graph, program, inputs)
        return out if isinstance(graph, Rows) else self._counted(inputs, out)

    def _counted(self, inputs: Any, out: Any) -> Any:
        self.size += sum(x.nbytes for x in tree_leaves((inputs, out)) if isinstance(x, Tensor))
        return out


def floor(step: Step) -> tuple[float, float]:
    """The milliseconds for its products, and for its bytes."""
    with (
        _Counter() as counter,
        patch("graphnn.kernels.program.op.launch", counter.launch),
        # The step must take its usual routes, but leave every product to torch, which counts it.
        patch("graphnn.runtime.modes._len_torch_dispatch_stack", lambda: 0),
        patch("graphnn.kernels.cpu_only.linear.choice.beats_torch", lambda *sizes: False),
        patch("graphnn.kernels.cpu_only.linear.choice.suits_joining", lambda *sizes: False),
    ):
        step()
    rate, bandwidth = peaks()
    return 1e3 * counter.operations / rate, 1e3 * counter.size / bandwidth
