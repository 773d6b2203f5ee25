"""The interpreter accepts code that the compiler rejects, so every kernel is also compiled."""

import json
from pathlib import Path

import pytest
from helpers import run_python

KERNELS = {
    "relation.cuda._product",
    "relation.cuda._outer",
    "program.cuda._generated",
    "dropout.cuda._drop",
}


@pytest.mark.parametrize("capability", [80, 90])
def test_compiles_without_spills_or_atomics(capability):
    pytest.importorskip("triton")
    output = run_python(
        Path(__file__).with_name("compile_triton.py"), capability, TRITON_INTERPRET=None
    )
    kernels = [json.loads(line) for line in output.splitlines()]
    assert {kernel["name"] for kernel in kernels} == {f"graphnn.kernels.{name}" for name in KERNELS}
    assert [kernel for kernel in kernels if kernel["stack"] or kernel["has_atomics"]] == []
    assert [k for k in kernels if k["case"] == "plain" and not k["has_wide_loads"]] == []
