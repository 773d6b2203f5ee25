"""Powers of the in-degree, which normalise means and GCN."""

from functools import lru_cache
from typing import Any

import numpy
import torch
from numpy import ndarray
from torch import Tensor

from graphnn.graph import Graph
from graphnn.kernels.operator import Operator
from graphnn.runtime.memory import accumulator
from graphnn.runtime.modes import is_tracing, needs_plain_torch


def degree_power(graph: Graph, power: float, dtype: torch.dtype) -> Tensor:
    """in_degree ** power for a power other than 0, or 0 where the degree is 0.

    Shape [num_dst], in a type wide enough to sum `dtype`.
    The graph keeps the result: do not write to it.
    """
    dtype = accumulator(dtype)
    if needs_plain_torch():
        counts = graph.in_degree().to(dtype)
        return torch.where(counts > 0, counts.pow(power), 0.0)
    if is_tracing() or graph.is_traced():
        return _degree_power(graph, power, dtype == torch.float64)
    return graph.derive(("degree", power, dtype), lambda: _compute(graph, power, dtype))


def listed_degree_power(
    targets: ndarray, num_dst: int, power: float, dtype: torch.dtype
) -> ndarray:
    """`degree_power` for a few edges, which no kernel may ever need sorted."""
    degree = numpy.bincount(targets, minlength=num_dst)
    return _first_powers(len(targets).bit_length(), power, dtype).take(degree)


def _compute(graph: Graph, power: float, dtype: torch.dtype) -> Tensor:
    if graph.is_tiny():
        targets = graph.endpoints().numpy()[1]
        return torch.from_numpy(listed_degree_power(targets, graph.num_dst, power, dtype))
    if graph.device.type != "cpu":
        return graph.in_degree().to(dtype).pow_(power).nan_to_num_(posinf=0.0)
    return torch.from_numpy(_powers(numpy.diff(graph.csr().offsets.numpy()), power, dtype))


@lru_cache(maxsize=64)
def _first_powers(bits: int, power: float, dtype: torch.dtype) -> ndarray:
    return _powers(numpy.arange(1 << bits), power, dtype)


def _powers(degree: ndarray, power: float, dtype: torch.dtype) -> ndarray:
    powers = numpy.zeros(len(degree), "float64" if dtype == torch.float64 else "float32")
    return numpy.power(degree, power, out=powers, where=degree > 0)


class _DegreePower(Operator):
    """Lets compiled code read the graph's stored degrees instead of counting edges again."""

    name = "degree_power"
    schema = "float power, bool is_double) -> Tensor"

    def fake(self, graph: Graph, *arguments: Any) -> Tensor:
        dtype = torch.float64 if arguments[1] else torch.float32
        return torch.empty(graph.num_dst, dtype=dtype, device=graph.device)

    def forward(self, graph: Graph, *arguments: Any) -> Tensor:
        power, is_double = arguments
        return degree_power(graph, power, torch.float64 if is_double else torch.float32).clone()


_degree_power = _DegreePower()
