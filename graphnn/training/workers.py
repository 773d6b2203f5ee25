"""The processes that `torchrun` starts. With just one, all of this does nothing."""

import atexit
import os
from typing import Any

import torch
from torch import Tensor, distributed
from torch.nn import Module

_SENT_NUMBERS = 1 << 24


def join(device: torch.device) -> None:
    """Under `torchrun`, connect to the other processes, unless the caller has."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "RANK" in os.environ and count() == 1:
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        atexit.register(_leave)
    if count() > 1 and device.type == "cuda":
        torch.cuda.set_device(device)  # NCCL sends objects by way of the current device


def _leave() -> None:
    if count() > 1:
        distributed.destroy_process_group()


def count() -> int:
    is_joined = distributed.is_available() and distributed.is_initialized()
    return distributed.get_world_size() if is_joined else 1


def rank() -> int:
    return distributed.get_rank() if count() > 1 else 0


def total(values: Tensor) -> Tensor:
    """The sum over the processes, in place."""
    if count() == 1:
        return values
    served = [entry.partition(":")[0] for entry in distributed.get_backend_config().split(",")]
    if values.device.type in served:
        distributed.all_reduce(values)
        return values
    # The caller's own group may be NCCL alone, and `values` may not fit its device.
    for part in values.view(-1).split(_SENT_NUMBERS):
        part.copy_(total(part.to(served[0])))
    return values


def from_first(value: Any) -> Any:
    if count() > 1:
        distributed.broadcast_object_list(values := [value])
        return values[0]
    return value


def synchronised(model: Module) -> Module:
    """`model`, with the first process's weights, and gradients that are averaged over them all."""
    if count() == 1:
        return model
    return torch.nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)


def share_buffers(model: Module) -> None:
    """Each process has seen other batches, so batch norm's statistics differ."""
    if count() > 1:
        for buffer in model.buffers():
            distributed.broadcast(buffer, 0)
