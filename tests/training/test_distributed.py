"""Two processes on the loopback address, against one."""

import os
import runpy
import socket
import subprocess
import sys

import torch
from helpers import ROOT
from torch.testing import assert_close

from graphnn.data import container

WORKER = ROOT / "tests/training/worker.py"


def torchrun(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    command = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    settings = {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'tests'}", "GLOO_SOCKET_IFNAME": "lo"}
    return subprocess.run(
        [sys.executable, *command, f"--master-port={port}", WORKER, *map(str, arguments)],
        env=os.environ | settings, capture_output=True, text=True, timeout=300, check=False,
    )  # fmt: skip


def test_two_processes_survive_a_kill_and_equal_one(tmp_path):
    expected = runpy.run_path(str(WORKER))["run"]()
    killed = torchrun(tmp_path, 9)
    assert killed.returncode
    assert "SIGKILL" in killed.stderr
    (history,) = container.read(tmp_path / "checkpoint-0", "checkpoint")[0]["histories"]
    assert len(history["val_loss"]) == 1
    resumed = torchrun(tmp_path, 0)
    assert resumed.returncode == 0, resumed.stderr[-3000:]
    first, second = (torch.load(tmp_path / rank) for rank in "01")
    assert_close(first, second, rtol=0, atol=0, equal_nan=True)
    assert_close(first, expected, rtol=1e-8, atol=1e-10, equal_nan=True)
