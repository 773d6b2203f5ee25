"""Plans follow the memory that the process may use, not the host's."""

import sys

import psutil
import pytest
import torch
from helpers import run_python

import graphnn as gnn
from graphnn.runtime import memory_limits
from graphnn.runtime.memory import total_memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these are Linux's limits")
MIB = 2**20
NO_LIMIT = 9223372036854771712  # as version 1 spells it


@pytest.fixture
def pretend(tmp_path, monkeypatch):
    """Sets the process's control groups, and the files of the mounted ones."""
    monkeypatch.setattr(memory_limits, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory_limits, "_MOUNT", tmp_path)

    def write(own_groups, files):
        for name, value in {"own": own_groups, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{value}\n")
        memory_limits._group_limits.cache_clear()

    yield write
    memory_limits._group_limits.cache_clear()


LIMITED = {
    "container": ("0::/", {"memory.max": 64 * MIB, "memory.high": "max"}),
    "step of a job": (
        "0::/slurm/job:1/step",
        {
            "slurm/memory.max": 99 * MIB,
            "slurm/job:1/memory.max": 64 * MIB,
            "slurm/job:1/step/memory.max": "max",
            "slurm/other/memory.max": MIB,
        },
    ),
    "throttled": ("0::/user", {"user/memory.max": 99 * MIB, "user/memory.high": 64 * MIB}),
    "version 1": (
        "5:cpu,cpuacct:/other\n4:memory:/job/step\n0::/",
        {
            "memory/job/memory.limit_in_bytes": 64 * MIB,
            "memory/job/step/memory.limit_in_bytes": NO_LIMIT,
            "memory/other/memory.limit_in_bytes": MIB,
        },
    ),
    "host's path": ("4:memory:/docker/abc", {"memory/memory.limit_in_bytes": 64 * MIB}),
    "inside the host's path": (
        "4:memory:/docker/abc/job",
        {"memory/memory.limit_in_bytes": 99 * MIB, "memory/job/memory.limit_in_bytes": 64 * MIB},
    ),
    "parent out of sight": (
        "4:memory:/pod/abc",
        {
            "memory/memory.limit_in_bytes": NO_LIMIT,
            "memory/memory.stat": f"cache 5\nhierarchical_memory_limit {64 * MIB}\nrss 7",
        },
    ),
}


@pytest.mark.parametrize("name", LIMITED)
def test_the_least_limit_of_the_groups_counts(pretend, name):
    pretend(*LIMITED[name])
    assert total_memory(torch.device("cpu")) == 64 * MIB


@pytest.mark.parametrize(
    ("own_groups", "files"),
    [
        ("", {}),
        ("0::/", {"memory.max": "max"}),
        ("4:memory:/", {"memory/memory.limit_in_bytes": NO_LIMIT}),
    ],
)
def test_without_a_limit_the_host_counts(pretend, own_groups, files):
    pretend(own_groups, files)
    assert total_memory(torch.device("cpu")) == psutil.virtual_memory().total


PROGRAM = """
import resource, torch
from graphnn.runtime.memory import total_memory
for kind, gib in (resource.RLIMIT_AS, 3), (resource.RLIMIT_DATA, 2):
    resource.setrlimit(kind, (gib << 30, resource.getrlimit(kind)[1]))
    print(total_memory(torch.device("cpu")) / 2**30)
"""


def test_ulimit_counts():
    assert run_python("-c", PROGRAM).split() == ["3.0", "2.0"]


def test_graphs_that_would_not_fit_are_refused(pretend):
    pretend("0::/", {"memory.max": MIB})
    points = torch.rand(1000, 2)
    with pytest.raises(ValueError, match="there is room for"):
        gnn.knn_graph(points, 100)
    with pytest.raises(ValueError, match="there is room for"):
        gnn.radius_graph(points, 1.0)
    with pytest.raises(MemoryError, match="too large to list"):
        gnn.complete(1001).endpoints()


def test_inference_takes_blocks_that_fit(pretend):
    graph, x = gnn.Graph(torch.randint(4000, (2, 8000)), 4000), torch.randn(4000, 64)
    model, sizes = gnn.models.GraphSAGE(64, 8, 1), []
    expected = model(x, graph)
    model.convs[0].register_forward_pre_hook(lambda _, inputs: sizes.append(inputs[0].nbytes))
    pretend("0::/", {"memory.max": 4 * MIB})
    torch.testing.assert_close(gnn.infer_by_layer(model, x, graph), expected)
    assert max(sizes) < MIB / 2
