"""Ctrl-C while Numba loads or compiles gives KeyboardInterrupt, and breaks nothing."""

import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import run_python
from numba.core import config

from graphnn.runtime.jit import Kernel


@pytest.fixture
def new_kernel(tmp_path, monkeypatch):
    """A kernel that is in no cache. It writes 7."""
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path))

    def seven():
        def body(task, out):
            out[0] = 7

        return body

    kernel = Kernel(seven)

    def run():
        out = torch.zeros(1)
        kernel((), 1, out)
        return out.item()

    return run


def stop(number, frame):
    raise SystemExit


@pytest.mark.parametrize(
    ("inside", "number", "handler", "error"),
    [
        ("_raw_object_cache_notify", signal.SIGINT, signal.default_int_handler, KeyboardInterrupt),
        ("__del__", signal.SIGINT, signal.default_int_handler, KeyboardInterrupt),
        ("_raw_object_cache_getbuffer", signal.SIGTERM, stop, SystemExit),
    ],
)
def test_a_signal_where_python_would_swallow_it(new_kernel, inside, number, handler, error):
    def watch(frame, event, argument):
        if frame.f_code.co_name == inside and "llvmlite" in frame.f_code.co_filename:
            sys.setprofile(None)
            signal.raise_signal(number)

    before = signal.signal(number, handler)
    sys.setprofile(watch)
    try:
        with pytest.raises(error):
            new_kernel()
        assert signal.getsignal(number) is handler
    finally:
        sys.setprofile(None)
        signal.signal(number, before)
    assert new_kernel() == 7


def test_another_thread_compiles_too(new_kernel):
    with ThreadPoolExecutor() as pool:
        assert pool.submit(new_kernel).result() == 7


PROGRAM = """
import signal, sys, torch, graphnn as gnn

def interrupt(event, arguments):
    if event == "import" and arguments[0] == "numba.core.decorators":
        signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(interrupt)
graph = gnn.Graph([[0, 1, 1] * 100, [1, 0, 1] * 100])  # too many edges to sort without Numba
try:
    graph.csr()
except KeyboardInterrupt:
    print(graph.csr().offsets.tolist())
"""


def test_ctrl_c_while_numba_is_imported():
    assert run_python("-c", PROGRAM).strip() == "[0, 100, 300]"
