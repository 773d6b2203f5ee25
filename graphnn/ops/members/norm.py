"""Normalisation within each graph of a batch."""

import torch
from torch import Tensor

from graphnn.graph import Graph
from graphnn.ops import messages
from graphnn.ops.checks import check_device
from graphnn.ops.core import propagate
from graphnn.ops.members.membership import Members, membership
from graphnn.ops.reductions.base import align, narrowed, widened
from graphnn.ops.routes.backend import chosen
from graphnn.runtime.modes import is_plain_eager

_FEW_NUMBERS = 1 << 17  # up to here, sorting and launching cost more than the passes that they save


def graph_norm(
    x: Tensor,
    batch: Members,
    weight: Tensor,
    bias: Tensor,
    mean_scale: Tensor,
    eps: float = 1e-5,
    batch_size: int | None = None,
) -> Tensor:
    """weight * c / sqrt(mean(c^2) + eps) + bias, for c = x - mean_scale * mean(x)

    The means are over each graph's nodes. Shapes: x [N, ..., F]; the three vectors [F].
    """
    if x.dim() < 2 or x.shape[-1] != weight.shape[0]:
        raise ValueError(f"the layer takes [nodes, {weight.shape[0]}], not shape {list(x.shape)}")
    members = membership(batch, x, batch_size)
    check_device(members, x, "x")
    is_small = is_plain_eager() and x.is_cpu and x.numel() <= _FEW_NUMBERS and chosen() == "auto"
    run = _in_torch if is_small else _by_messages
    return narrowed(run(members, widened(x), weight, bias, mean_scale, eps), x)


def _by_messages(
    members: Graph, x: Tensor, weight: Tensor, bias: Tensor, mean_scale: Tensor, eps: float
) -> Tensor:
    mean, variance = propagate(members, messages.copy, ["mean", "var"], src=x).unbind(-1)
    shift = mean_scale * mean
    scale = weight * (variance + (mean - shift).square() + eps).rsqrt()
    to_nodes, plus = members.reversed(), bias.expand(x.shape[1:])
    return propagate(to_nodes, messages.standardized, src=(shift, scale), dst=x, plus=plus)


def _in_torch(
    members: Graph, x: Tensor, weight: Tensor, bias: Tensor, mean_scale: Tensor, eps: float
) -> Tensor:
    index = members.edge_index[1]
    sizes = align(index.bincount(minlength=members.num_dst).clamp_(min=1), x)

    def mean(rows: Tensor) -> Tensor:
        return rows.new_zeros(members.num_dst, *rows.shape[1:]).index_add_(0, index, rows) / sizes

    centred = x + (mean(x) * -mean_scale).index_select(0, index)
    scale = weight * (mean(centred * centred) + eps).rsqrt()
    return torch.addcmul(bias, centred, scale.index_select(0, index))
