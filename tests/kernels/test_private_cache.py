"""Generated kernels are cached for later processes, where only their user can reach them."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import run_python

PROGRAM = """
import torch, graphnn as gnn
from graphnn.kernels.program.cpu import _generated
x = torch.full((2, 3), 2.0)
out = gnn.propagate(gnn.Graph(torch.zeros(2, 300).long(), 2), lambda s, d, e: s * d, src=x, dst=x)
print(out[0, 0].item(), *(each.callback.cache_hits for each in _generated._versions.values()))
"""


@pytest.mark.skipif(not hasattr(os, "getuid"), reason="needs Unix permissions")
def test_cache_is_shared_by_processes_and_not_by_users(tmp_path):
    def run(_=None):
        return run_python("-c", PROGRAM, NUMBA_CACHE_DIR=str(tmp_path)).split()

    with ThreadPoolExecutor() as pool:
        assert [output[0] for output in pool.map(run, range(2))] == ["1200.0"] * 2
    assert run() == ["1200.0", "1"]
    (folder,) = {file.parent for file in tmp_path.rglob("*intrinsic_of_*")}
    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o777)
    assert run() == ["1200.0", "0"]
