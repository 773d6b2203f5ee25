"""Kernels on a processor of which Numba knows no features, as on Apple silicon."""

import os

import torch
from helpers import ROOT, random_edges, run_python
from torch.testing import assert_close

import graphnn as gnn
from graphnn.runtime.jit import Kernel
from graphnn.runtime.simd import Tile, load, store


@Kernel
def convert():
    tile = Tile(torch.float32, 1, 8)

    def body(task, count, x, out):
        for at in range(0, count, 8):
            store(load(tile, x, at, 8), out, at, 8)

    return body


def check_conversion(x, dtype):
    out, expected = torch.empty_like(x, dtype=dtype), x.to(dtype)
    convert((), 1, len(x), x, out)
    assert_close(out, expected, rtol=0, atol=0, equal_nan=True)
    assert torch.equal(out.signbit()[~x.isnan()], expected.signbit()[~x.isnan()])


def test_every_half_and_every_tie_converts_as_in_torch():
    for dtype in (torch.float16, torch.bfloat16):
        every = torch.arange(2**16).to(torch.int16).view(dtype)
        check_conversion(every, torch.float32)
        # All float32 whose low 12 bits are 0 include the ties; their neighbours are just off them.
        bits = (torch.arange(2**20) << 12).unsqueeze(1) + torch.tensor([-1, 0, 1])
        check_conversion(bits.flatten().to(torch.int32).view(torch.float32), dtype)


def check_float16_messages():
    edges, x = random_edges(40, 40, 300), torch.randint(-4, 5, (40, 11)).half().requires_grad_()
    sources, targets = edges
    for message in (gnn.messages.copy, lambda s, d, e: s * s):
        out = gnn.propagate(gnn.Graph(edges, 40), message, src=x)
        values = message(x.double()[sources], None, None)
        expected = values.new_zeros(40, 11).index_add(0, targets, values).half()
        assert torch.equal(out, expected)
        assert torch.equal(*(torch.autograd.grad(y.sum(), x)[0] for y in (out, expected)))


def test_without_features(tmp_path):
    run_python(
        __file__,
        PYTHONPATH=f"{ROOT}{os.pathsep}{ROOT / 'tests'}",
        NUMBA_CPU_NAME="generic",
        NUMBA_CPU_FEATURES="",
        NUMBA_CACHE_DIR=str(tmp_path),
    )


if __name__ == "__main__":
    test_every_half_and_every_tie_converts_as_in_torch()
    check_float16_messages()
