"""The stand-in for a GPU changes torch for good, so whatever runs on it gets a process."""

import json

import pytest
from helpers import ROOT, run_python

pytest.importorskip("triton")

GUARDS = """
import pytest, torch
from benchmarks import stand_in

device = stand_in.install()
host = torch.arange(6)
with stand_in.counting() as counts:
    x = host.pin_memory().to(device, non_blocking=True)
    (x + x).view(2, 3)
assert (counts.waits, counts.launches) == ([], ["copy", "add"])
for wait in (
    x.tolist, x.nonzero, x.unique, x.bincount, x[0].item, lambda: x[x > 2], lambda: x[host],
    lambda: x.equal(x), lambda: x.repeat_interleave(x), lambda: host.to(device, non_blocking=True),
):
    with stand_in.counting() as counts:
        wait()
    assert counts.waits, wait
with pytest.raises(RuntimeError, match="devices"):
    x + host
print("held")
"""


def test_it_counts_waits_and_refuses_mixed_devices():
    assert run_python("-c", GUARDS).strip() == "held"


def test_the_tests_for_a_gpu_pass_on_it():
    arguments = "-m", "pytest", "-q", "-p", "no:cacheprovider", ROOT / "tests" / "test_cuda.py"
    assert " passed" in run_python(*arguments, GRAPHNN_STAND_IN="1")


def test_the_gpu_benchmark_writes_each_result(tmp_path):
    out = tmp_path / "results.jsonl"
    cases = "--stages", "timing", "--only", "loader", "lifted GAT", "gather power-law 16"
    run_python("-m", "benchmarks.gpu", "--rehearse", "--out", out, *cases)
    results = [json.loads(line).popitem()[1] for line in out.read_text().splitlines()]
    assert ["graphnn" in each["ms"] for each in results] == [True] * 3


def test_tuning_keeps_a_tile_unless_another_is_clearly_better(tmp_path):
    from benchmarks.gpu_tiles import best_tiles, candidates, write_table
    from graphnn.kernels.cuda_tiles import TILES, read_table

    narrow, wide = ("light", 16), ("heavy", 128)
    (_, steady, erratic, *_), (_, close, *_) = candidates(narrow), candidates(wide)
    trials = [(narrow, steady, 0.8), (narrow, steady, 0.9), (narrow, erratic, 0.5)]
    trials += [(narrow, erratic, 3.0), (wide, close, 0.99)]
    write_table(best_tiles(trials), tmp_path / "tiles.csv")
    assert read_table(tmp_path / "tiles.csv") == TILES | {narrow: steady}
