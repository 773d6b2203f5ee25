"""Kahn's topological sort, on the CPU."""

from typing import Any

import numpy
import torch
from torch import Tensor

from graphnn.graph.csr import sort_by_row
from graphnn.runtime.jit import Body, Kernel, Pointer


@Kernel
def _visit() -> Body:
    def body(
        task: int, count: int, offsets: Pointer, successors: Pointer,
        waiting: Pointer, queue: Pointer, length: Pointer,
    ) -> None:  # fmt: skip
        head = tail = 0
        for node in range(count):
            if waiting[node] == 0:
                queue[tail] = node
                tail += 1
        while head < tail:
            node = queue[head]
            head += 1
            for k in range(offsets[node], offsets[node + 1]):
                after = successors[k]
                length[after] = max(length[after], length[node] + 1)
                waiting[after] -= 1
                if waiting[after] == 0:
                    queue[tail] = after
                    tail += 1

    return body


def longest_paths(edges: Tensor, count: int) -> Any:
    """The length of the longest path into each node, for checked int32 `edges` [2, E]."""
    leaving = sort_by_row(edges, 0, count)
    sources, targets = edges.numpy()
    waiting, queue, length = work = numpy.zeros((3, count), numpy.int64)
    waiting += numpy.bincount(targets, minlength=count)
    _visit((), 1, count, leaving.offsets, leaving.neighbour, *map(torch.from_numpy, work))
    if not waiting.any():
        return length
    # Every node still waiting has a waiting predecessor, so walking back must meet itself.
    is_stuck = waiting[sources] > 0
    queue[targets[is_stuck]] = sources[is_stuck]
    node = int(waiting.argmax())
    path: dict[int, int] = {}
    while node not in path:
        path[node] = len(path)
        node = int(queue[node])
    cycle = [node, *reversed(list(path)[path[node] :])]
    shown = " -> ".join(map(str, cycle[:10])) + (" -> ..." if len(cycle) > 10 else "")
    raise ValueError(f"the graph has a cycle, so it has no order to be swept in: {shown}")
