import os
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from benchmarks import stand_in
from benchmarks.interpreter import mend_interpreter

# For the workers that pytest starts: threads that spin while waiting would starve each other.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

DEVICE = stand_in.device_for_tests()
PUBLIC_DATA = ("planetoid", "moleculenet", "tu", "linqs")
if DEVICE == stand_in.NAME:
    stand_in.install()
elif DEVICE is None:
    os.environ["TRITON_INTERPRET"] = "1"  # read when triton is first imported

import graphnn as gnn  # noqa: E402
from graphnn.graph import csr  # noqa: E402
from graphnn.graph.structured.rows import Rows  # noqa: E402
from graphnn.kernels import devices  # noqa: E402
from graphnn.ops.routes import limits, table  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=12,
    suppress_health_check=list(HealthCheck),
)  # fmt: skip
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def short_segments(monkeypatch):
    """Makes hubs of small graphs, and several CPU tasks of them."""
    monkeypatch.setattr(csr, "SEGMENT_EDGES", dict.fromkeys(csr.SEGMENT_EDGES, 11))
    monkeypatch.setattr(csr, "TASK_COST", 32)


@pytest.fixture(params=["reference", "numba", "triton", "auto"])
def route(request, monkeypatch):
    """Runs the test on each route. Triton runs on the GPU, or else in its interpreter."""
    on_gpu = request.param == "triton" and DEVICE is not None
    if request.param == "triton" and not on_gpu:
        if find_spec("triton") is None:
            pytest.skip("Triton is not installed")
        monkeypatch.setitem(devices.VERSIONS, "cpu", "cuda")
        mend_interpreter(monkeypatch.setattr)
    torch.set_default_device(DEVICE if on_gpu else None)
    with gnn.backend("sparse" if request.param in ("numba", "triton") else request.param):
        yield request.param
    torch.set_default_device(None)


@pytest.fixture
def kernels():
    """Takes small graphs to the kernels. By default they run in plain torch."""
    with gnn.backend("sparse"):
        yield


@pytest.fixture(params=["auto", "sparse"])
def default_and_kernels(request):
    with gnn.backend(request.param):
        yield


@pytest.fixture
def always_traced(monkeypatch, kernels):
    """Traces messages on small graphs too."""
    monkeypatch.setattr(limits, "TRACED_EDGES", 2)
    table.forget()
    yield
    table.forget()


@pytest.fixture
def small_chunks(always_traced, monkeypatch):
    monkeypatch.setattr(limits, "CHUNK_NUMBERS", dict.fromkeys(limits.CHUNK_NUMBERS, 32))
    monkeypatch.setattr(limits, "STORED_CHUNKS", 1)


@pytest.fixture
def always_lazy(monkeypatch):
    """Lifted layers take small graphs too. By default they leave them to PyG's code."""
    monkeypatch.setattr(limits, "LIFTED_NUMBERS", dict.fromkeys(limits.LIFTED_NUMBERS, 0))


@pytest.fixture
def always_fused(monkeypatch):
    """Norms and pointwise steps take kernels on small inputs too, which it counts."""
    launches, rows = [], Rows.segments
    monkeypatch.setattr(limits, "FUSED_NUMBERS", 1)
    monkeypatch.setattr(limits, "FUSED_WORK", 1)
    monkeypatch.setattr(Rows, "segments", lambda self: launches.append(self) or rows(self))
    return launches


@pytest.fixture
def loopback(tmp_path, monkeypatch):
    """A folder and the address that serves it. The download cache is new and empty."""
    folder = tmp_path / "served"
    folder.mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("GRAPHNN_DATA", raising=False)
    yield folder, f"http://127.0.0.1:{server.server_port}"
    server.shutdown()
    server.server_close()


@pytest.fixture
def data_root():
    root = os.environ.get("GRAPHNN_DATA")
    if not root or not all(Path(root, part).is_dir() for part in PUBLIC_DATA):
        pytest.skip(f"needs the folders {PUBLIC_DATA} in $GRAPHNN_DATA")
    return Path(root)
