"""The interpreter accepts code that the compiler rejects, so every kernel is also compiled."""

import json
import sys
from pathlib import Path

import pytest
import torch
from helpers import run_python

from graphnn.kernels import devices

KERNELS = {
    "relation.cuda._product",
    "relation.cuda._outer",
    "program.cuda._generated",
    "dropout.cuda._drop",
}


@pytest.mark.parametrize(
    ("capability", "cases"),
    [(80, ["plain", "plain, on another batch", "odd", "half"]), (90, ["wide", "double"])],
)
def test_compiles_without_spills_or_atomics(capability, cases):
    pytest.importorskip("triton")
    output = run_python(
        Path(__file__).with_name("compile_triton.py"), capability, *cases, TRITON_INTERPRET=None
    )
    kernels = [json.loads(line) for line in output.splitlines()]
    assert {kernel["name"] for kernel in kernels} == {f"graphnn.kernels.{name}" for name in KERNELS}
    assert [kernel for kernel in kernels if kernel["stack"] or kernel["has_atomics"]] == []
    assert [k for k in kernels if k["case"] == "plain" and not k["has_wide_loads"]] == []
    assert [k for k in kernels if k["case"] == "plain, on another batch"] == []
    on_tensor_cores = {k["name"] for k in kernels if k["case"] == "wide" and k["has_tensor_cores"]}
    relations = {f"graphnn.kernels.{name}" for name in KERNELS if "relation" in name}
    assert on_tensor_cores == (relations if "wide" in cases else set())


@pytest.mark.skipif(sys.platform != "linux", reason="Triton's own builds are for Linux")
def test_a_gpu_without_a_c_compiler_is_told_the_remedy(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.warns(UserWarning, match="apt install gcc"):
        assert not devices.triton_can_launch()
