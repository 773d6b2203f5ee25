"""Powers of the in-degree, which normalise means and GCN."""

from typing import Any

import numpy
import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.kernels.operator import Operator
from graphnn.runtime.memory import accumulator
from graphnn.runtime.modes import is_exporting_onnx, is_tracing

_COUNTED_EDGES = 128  # on fewer, no kernel may ever need them sorted


def degree_power(graph: Graph, power: float, dtype: torch.dtype) -> Tensor:
    """in_degree ** power for a negative power, or 0 where the degree is 0.

    Shape [num_dst], in a type wide enough to sum `dtype`.
    The graph keeps the result: do not write to it.
    """
    dtype = accumulator(dtype)
    if is_exporting_onnx():
        counts = graph.in_degree().to(dtype)
        return torch.where(counts > 0, counts.pow(power), 0.0)
    if is_tracing() or graph.is_traced():
        return _degree_power(graph, power, dtype == torch.float64)

    def build() -> Tensor:
        if graph.device.type != "cpu":
            return graph.in_degree().to(dtype).pow_(power).nan_to_num_(posinf=0.0)
        if graph.key()[0].shape[1] < _COUNTED_EDGES:
            degree = numpy.bincount(graph.endpoints().numpy()[1], minlength=graph.num_dst)
        else:
            degree = numpy.diff(graph.csr().offsets.numpy())
        powers = numpy.zeros(len(degree), "float64" if dtype == torch.float64 else "float32")
        return torch.from_numpy(numpy.power(degree, power, out=powers, where=degree > 0))

    return graph.derive(("degree", power, dtype), build)


class _DegreePower(Operator):
    """Lets compiled code read the graph's stored degrees instead of counting edges again."""

    name = "degree_power"
    schema = "float power, bool is_double) -> Tensor"

    def check(self, graph: Graph, *arguments: Any) -> None:
        """It takes no tensors."""

    def fake(self, graph: Graph, *arguments: Any) -> Tensor:
        dtype = torch.float64 if arguments[1] else torch.float32
        return torch.empty(graph.num_dst, dtype=dtype, device=graph.device)

    def forward(self, graph: Graph, *arguments: Any) -> Tensor:
        power, is_double = arguments
        return degree_power(graph, power, torch.float64 if is_double else torch.float32).clone()


_degree_power = _DegreePower()
