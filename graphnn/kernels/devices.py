"""Which version of a kernel family serves a tensor."""

import os
import shutil
import sys
import sysconfig
import warnings
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import torch
from torch import Tensor

from graphnn.runtime.interrupts import import_whole

FLOATS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)


def triton_can_launch() -> bool:
    """Triton builds its launcher from C when it first runs, which slim containers cannot do."""
    if sys.platform != "linux":  # the builds for other systems find their tools in other ways
        return True
    has_compiler = "CC" in os.environ or any(map(shutil.which, ("gcc", "clang")))
    if has_compiler and Path(sysconfig.get_path("include", "posix_prefix"), "Python.h").exists():
        return True
    if torch.cuda.device_count():
        warnings.warn(
            "Triton needs a C compiler and Python's headers, so graphnn will use plain torch on "
            "the GPU, which takes more time and memory. On Debian: apt install gcc python3-dev",
            stacklevel=2,
        )
    return False


VERSIONS = {"cpu": "cpu"}
"""Device type -> the module name within each family."""
if find_spec("triton") is not None and triton_can_launch():
    VERSIONS["cuda"] = "cuda"


def uses_triton(device: torch.device) -> bool:
    return VERSIONS[device.type] == "cuda"


def version(family: str, tensor: Tensor) -> ModuleType:
    """The family's launchers for the device of `tensor`. Numba or Triton loads here."""
    return import_whole(f"graphnn.kernels.{family}.{VERSIONS[tensor.device.type]}")
