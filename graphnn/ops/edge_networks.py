"""A network that gives each edge a matrix. Where it can, it runs once per distinct edge vector."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from graphnn.ops import messages
from graphnn.runtime.hooks import is_unhooked
from graphnn.runtime.modes import is_plain_eager
from graphnn.runtime.transfers import GPUS

_ROWWISE: set[type] = {
    nn.Sequential, nn.Linear, nn.Identity, nn.ReLU, nn.LeakyReLU, nn.PReLU, nn.ELU, nn.SELU,
    nn.GELU, nn.SiLU, nn.Mish, nn.Softplus, nn.Sigmoid, nn.Tanh,
}  # fmt: skip
_MIN_ROWS = 32  # searching fewer costs more than it saves


def edge_network(
    network: Callable[[Tensor], Tensor], z: Tensor, shape: tuple[int, int]
) -> tuple[Callable[..., Tensor], Tensor]:
    """The message x_j @ network(z_e), with matrices of this `shape`, and its `edge` operand."""
    found = _distinct_rows(z) if _is_worth_searching(z) and _is_rowwise(network) else None
    if found is None:
        return partial(_by_network, network, shape), z
    rows, kinds = found
    return messages.Relational(_as_matrices(network(rows), shape)), kinds


def _by_network(
    network: Callable[[Tensor], Tensor], shape: tuple[int, int], src: Tensor, dst: Any, edge: Tensor
) -> Tensor:
    return messages.edge_matrix(src, dst, _as_matrices(network(edge), shape))


def rowwise[T: type](module_class: T) -> T:
    """Marks a class of modules that treat each row of their input on its own."""
    _ROWWISE.add(module_class)
    return module_class


def _as_matrices(entries: Tensor, shape: tuple[int, int]) -> Tensor:
    if entries.shape[1:].numel() != shape[0] * shape[1]:
        raise ValueError(
            f"nn must give {shape[0]} x {shape[1]} numbers per "
            f"edge, not shape {list(entries.shape[1:])}"
        )
    return entries.reshape(entries.shape[0], *shape)


def _is_worth_searching(z: Tensor) -> bool:
    if not is_plain_eager() or z.dim() != 2 or z.shape[0] < _MIN_ROWS:
        return False
    if z.device.type in GPUS:  # it would be waited for at every call
        return False
    needs_gradients = z.requires_grad and torch.is_grad_enabled()  # each row has its own
    return not (needs_gradients or z.numel() == 0 or z.is_meta)


def _is_rowwise(network: Any) -> bool:
    """Whether equal rows surely give equal results, whatever other rows come with them.

    Only these classes are trusted: a subclass or a hook may do anything.
    """
    return isinstance(network, nn.Module) and all(map(_is_rowwise_part, network.modules()))


def _is_rowwise_part(part: nn.Module) -> bool:
    if not is_unhooked(part):
        return False
    if type(part) is nn.Dropout:
        return not part.training or part.p == 0
    if type(part) is nn.BatchNorm1d:
        return not part.training and part.track_running_stats
    if type(part) is nn.LayerNorm:
        return len(part.normalized_shape) == 1
    return type(part) in _ROWWISE


def _distinct_rows(x: Tensor) -> tuple[Tensor, Tensor] | None:
    """The distinct rows [R, F] of `x` [E, F] and each row's index among them, if R is small."""
    # Sorting one number per row is far faster than sorting rows. A collision is caught below.
    mix = torch.arange(1, x.shape[1] + 1, dtype=torch.float32, device=x.device).square().sin()
    keys, index = (x.float() * mix).sum(1).unique(return_inverse=True)
    if 2 * keys.shape[0] > x.shape[0]:
        return None
    positions = torch.arange(x.shape[0], device=x.device)
    rows = x[torch.zeros_like(keys, dtype=torch.int64).scatter_reduce_(0, index, positions, "amax")]
    return (rows, index) if torch.equal(rows.index_select(0, index), x) else None
