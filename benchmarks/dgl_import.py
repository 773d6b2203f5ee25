"""Finds the DGL that `make bench` installs."""

import os
import sys
from functools import cache
from typing import Any


@cache
def import_dgl() -> Any:
    """DGL, with a note if it runs without its compiled bindings."""
    os.environ.setdefault("DGLBACKEND", "pytorch")
    try:
        import dgl
    except ModuleNotFoundError as error:
        sys.exit(f"{error}. Run `make .venv/peers`, and set PYTHONPATH=.venv/peers")
    if "dgl._ffi._cy3.core" not in sys.modules:
        print(
            "This DGL has no build for this Python, so it calls its kernels through ctypes. "
            "That slows each call: ratios to DGL on small graphs flatter graphnn."
        )
    return dgl
