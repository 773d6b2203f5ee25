import os
import pickle
import shutil

import numpy
import pytest
import scipy.sparse
import torch
from torch_geometric.io import read_planetoid_data

import graphnn as gnn
from graphnn.data.named import planetoid


@pytest.fixture
def served(loopback, monkeypatch):
    """A made-up data set in Cora's format, in a folder served on the loopback address."""
    folder, url = loopback
    x, y = scipy.sparse.csr_matrix(numpy.eye(510, 4)), numpy.eye(2)[numpy.arange(510) % 2]
    parts = {
        "tx": x[508:],
        "allx": x[:508],
        "y": y[:2],
        "ty": y[508:],
        "ally": y[:508],
        "graph": {node: [1 - node] * (node < 2) for node in range(510)},
    }
    for part, content in parts.items():
        (folder / f"ind.cora.{part}").write_bytes(pickle.dumps(content, protocol=4))
    (folder / "ind.cora.test.index").write_text("509\n508\n")
    monkeypatch.setattr(planetoid, "URL", url)
    return folder


def test_downloads_once_into_the_cache(served, tmp_path):
    assert gnn.data.load("Cora").x.shape == (510, 4)
    shutil.rmtree(served)
    assert gnn.data.load("cora").graph.num_edges == 2
    assert len(list((tmp_path / "cache/graphnn/planetoid").iterdir())) == 7


@pytest.mark.parametrize("content", [None, b"", b"<html>Sign in</html>", b"\x80\x04\x95\x10"])
def test_a_failed_download_says_what_to_do_and_leaves_nothing(served, tmp_path, content):
    file = served / "ind.cora.graph"
    file.unlink() if content is None else file.write_bytes(content)
    with pytest.raises(
        OSError, match=r"Get ind\.cora\.tx, .*ind\.cora\.test\.index from http.* put them in .*mine"
    ):
        gnn.data.load("cora", root=tmp_path / "mine")
    assert [path for path in (tmp_path / "mine").rglob("*") if path.is_file()] == []


@pytest.mark.parametrize("layout", [".", "planetoid", "Cora/raw"])
def test_reads_a_named_folder(served, tmp_path, monkeypatch, layout):
    shutil.copytree(served, tmp_path / "mine" / layout, dirs_exist_ok=True)
    shutil.rmtree(served)
    monkeypatch.setenv("GRAPHNN_DATA", str(tmp_path / "mine"))
    assert gnn.data.load("cora").num_classes == 2


def test_a_file_cannot_run_code(served, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (served / "ind.cora.y").write_bytes(pickle.dumps(MakesAFolder()))
    with pytest.raises(ValueError, match=r"ind\.cora\.y is damaged"):
        gnn.data.load("cora", served)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("text", ["509\r\n508\r\n", "\ufeff509\n508", "509\n\n508\n\n"])
def test_the_index_as_an_editor_saves_it(served, text):
    expected = gnn.data.load("cora", served)
    (served / "ind.cora.test.index").write_bytes(text.encode())
    found = gnn.data.load("cora", served)
    assert (found.y.tolist(), found.test_mask.tolist()) == (
        expected.y.tolist(),
        expected.test_mask.tolist(),
    )


def test_a_shortened_index_is_refused(served):
    (served / "ind.cora.test.index").write_text("509\n")
    with pytest.raises(ValueError, match="do not fit together"):
        gnn.data.load("cora", served)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("cora", (2708, 10556, 1433, 7, 140)),
        ("citeseer", (3327, 9104, 3703, 6, 120)),
        ("pubmed", (19717, 88648, 500, 3, 60)),
    ],
)
def test_published_sizes_and_pygs_reading(data_root, name, sizes):
    data, theirs = (
        gnn.data.load(name, data_root),
        read_planetoid_data(str(data_root / "planetoid"), name),
    )
    assert all(torch.equal(data.to_pyg()[key], value) for key, value in theirs)
    assert (
        data.graph.num_nodes,
        data.graph.num_edges,
        data.num_features,
        data.num_classes,
        data.train_mask.sum(),
    ) == sizes
    assert (data.val_mask.sum(), data.test_mask.sum()) == (500, 1000)
