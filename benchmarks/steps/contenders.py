"""The ways in which one model is trained. Each is built only when it is asked for."""

from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.utils import to_torch_csr_tensor

import graphnn as gnn
from benchmarks.timing import Step

Loss = Callable[[Any], Tensor]
"""The loss of a model on its next batch."""

Contenders = dict[str, Callable[[], Step]]
OURS = ("lifted", "graphnn")


def training(model: Module, loss: Loss, prepare: Callable[[Module], Module] | None = None) -> Step:
    """A step of torch's Adam, with its defaults, on a copy of `model`."""
    model = deepcopy(model)
    model = prepare(model) if prepare else model
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)

    def step() -> None:
        optimizer.zero_grad()
        loss(model).backward()
        optimizer.step()

    return step


def as_pyg(model: Module, loss: Loss, sizes_vary: bool = False) -> Contenders:
    """The same PyG model on the same arguments: as it is, compiled, and lifted."""
    return {
        "pyg": partial(training, model, loss),
        "compiled": partial(training, model, loss, partial(torch.compile, dynamic=sizes_vary)),
        "lifted": partial(training, model, loss, gnn.lift),
    }


def in_turn(x: Tensor, *parts: Callable[[Tensor], Tensor], plus: Tensor | None = None) -> Tensor:
    """Calls each part, and adds `plus`. A model that ends them with our dropout uses `fused`."""
    if isinstance(parts[-1], gnn.nn.Dropout):
        return gnn.nn.fused(x, *parts, plus=plus)
    for part in parts:
        x = part(x)
    return x if plus is None else x + plus


def endless(loader: Iterable[Any]) -> Iterator[Any]:
    while True:
        yield from loader


def csr(edges: Tensor, size: tuple[int, int], weights: Tensor | None = None) -> Tensor:
    """PyG's `adj_t`, for `size` = (sources, targets)."""
    return to_torch_csr_tensor(edges.flip(0), weights, size=size[::-1])
