"""Two processes on the loopback address, against one."""

import runpy
from functools import partial

import torch
from helpers import ROOT, torchrun
from torch.testing import assert_close

from graphnn.data import container

WORKER = ROOT / "tests/training/worker.py"


def test_two_processes_survive_a_kill_and_equal_one(tmp_path, request):
    # torchrun gives each process one thread, and torch's decompositions round by their number.
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    expected = runpy.run_path(str(WORKER))["run"]()
    killed = torchrun(WORKER, tmp_path, 9)
    assert killed.returncode
    assert "SIGKILL" in killed.stderr
    (history,) = container.read(tmp_path / "checkpoint-0", "checkpoint")[0]["histories"]
    assert len(history["val_loss"]) == 1
    resumed = torchrun(WORKER, tmp_path, 0)
    assert resumed.returncode == 0, resumed.stderr[-3000:]
    first, second = (torch.load(tmp_path / rank) for rank in "01")
    assert_close(first, second, rtol=0, atol=0, equal_nan=True)
    assert_close(first, expected, rtol=1e-8, atol=1e-10, equal_nan=True)
