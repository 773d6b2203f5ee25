"""Batch normalisation that sees only the nodes that are present."""

from typing import Any

import torch

from graphnn.nn.classic.on_grids import Sites
from graphnn.ops.nodes.normalization import batch_norm


class _BatchNorm(torch.nn.modules.batchnorm._BatchNorm):
    """y = (x - mean) / sqrt(variance + eps) * weight + bias, for each channel

    The statistics are over the batch and the present sites in training, and the running ones
    otherwise. Shapes: [B, C, *size] or a `Signal`; in one dimension also [nodes, C].
    """

    def forward(self, input: Sites) -> Any:
        self._check_input_dim(input)
        return batch_norm(input, *begin_call(self))


def begin_call(norm: Any) -> tuple[Any, ...]:
    """Counts a batch in training, and gives the arguments of `batch_norm` after its input."""
    momentum, running = norm.momentum, (norm.running_mean, norm.running_var)
    if norm.training and not norm.track_running_stats:
        running = None, None
    elif norm.training and (count := norm.num_batches_tracked) is not None:
        count.add_(1)
        momentum = 1 / float(count) if momentum is None else momentum
    from_batch = norm.training or running[0] is None
    return *running, norm.weight, norm.bias, from_batch, momentum or 0.0, norm.eps


class BatchNorm1d(_BatchNorm, torch.nn.BatchNorm1d):
    __doc__ = _BatchNorm.__doc__


class BatchNorm2d(_BatchNorm, torch.nn.BatchNorm2d):
    __doc__ = _BatchNorm.__doc__


class BatchNorm3d(_BatchNorm, torch.nn.BatchNorm3d):
    __doc__ = _BatchNorm.__doc__
