"""A matrix for each relation, by the kernel that groups the edges which share one."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from graphnn.kernels.devices import FLOATS
from graphnn.kernels.relation.op import relation_product
from graphnn.ops.checks import check_device
from graphnn.ops.degree import degree_power
from graphnn.ops.reductions.sums import Mean, Sum
from graphnn.ops.routes.call import Call
from graphnn.runtime.memory import accumulator, reshaped
from graphnn.runtime.modes import is_transforming


def run(call: Call) -> Tensor | str:
    if type(call.reduction) not in (Sum, Mean):
        return "it only sums or averages"
    graph, x, weight = call.graph, call.src, call.message.matrices()
    relations, scale = call.edge if isinstance(call.edge, tuple) else (call.edge, None)
    if not (_is_float(x) and x.dim() > 1 and _is_float(weight)):
        return "it needs features and weights that are floats"
    if scale is not None and not (_is_float(scale) and scale.dim() == 1 and _is_constant(scale)):
        return "it takes only one constant weight for each edge"
    if torch.is_autocast_enabled(x.device.type) and torch.float64 not in (x.dtype, weight.dtype):
        x, weight = (t.to(torch.get_autocast_dtype(x.device.type)) for t in (x, weight))
    if x.dtype != weight.dtype:
        raise TypeError(f"the features are {x.dtype}, but the weights are {weight.dtype}")
    if x.shape[-1] != (width := weight.shape[1] * weight.shape[2]):
        raise ValueError(f"the weights take {width} channels, not {x.shape[-1]}")
    check_device(graph, weight, "the weight")
    scale = None if scale is None else scale.to(accumulator(x.dtype))
    if type(call.reduction) is Mean:
        share = degree_power(graph, -1.0, x.dtype)[graph.endpoints()[1]]
        scale = share if scale is None else scale * share
    batch, shape = math.prod(x.shape[1:-1]), (*x.shape[1:-1], weight.shape[1] * weight.shape[3])
    bias = None
    if isinstance(call.plus, Tensor) and call.plus.shape == shape and not is_transforming():
        check_device(graph, call.plus, "plus")
        bias, call.plus = call.plus.to(x.dtype).reshape(batch, shape[-1]), None
    out = relation_product(
        graph, x.reshape(x.shape[0], batch, width), weight, relations, scale, bias
    )
    return call.with_plus(out if x.dim() == 3 else reshaped(out, (graph.num_dst, *shape)))


def _is_float(operand: Any) -> bool:
    return isinstance(operand, Tensor) and operand.dtype in FLOATS


def _is_constant(tensor: Tensor) -> bool:
    """Whether no derivative can be asked for with respect to `tensor`."""
    if is_transforming():
        is_wrapped = torch.func.debug_unwrap(tensor) is not tensor
        return not is_wrapped and forward_ad.unpack_dual(tensor).tangent is None
    return not tensor.requires_grad
