"""Which version of a kernel family serves a tensor."""

from importlib.util import find_spec
from types import ModuleType

import torch
from torch import Tensor

from graphnn.runtime.interrupts import import_whole

FLOATS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)

VERSIONS = {"cpu": "cpu"}
"""Device type -> the module name within each family."""
if find_spec("triton") is not None:
    VERSIONS["cuda"] = "cuda"


def version(family: str, tensor: Tensor) -> ModuleType:
    """The family's launchers for the device of `tensor`. Numba or Triton loads here."""
    return import_whole(f"graphnn.kernels.{family}.{VERSIONS[tensor.device.type]}")
