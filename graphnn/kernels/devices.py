"""Which version of a kernel family serves a tensor."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import torch
from torch import Tensor

FLOATS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)

VERSIONS = {"cpu": "cpu"}
"""Device type -> the module name within each family."""
if find_spec("triton") is not None:
    VERSIONS["cuda"] = "cuda"


def version(family: str, tensor: Tensor) -> ModuleType:
    """The family's launchers for the device of `tensor`. Numba or Triton loads here."""
    return _load(family, VERSIONS["cpu" if tensor.is_cpu else tensor.device.type])


@cache
def _load(family: str, name: str) -> ModuleType:
    return import_module(f"graphnn.kernels.{family}.{name}")
