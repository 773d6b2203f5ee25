"""Packed sets against PyG's batches, and the named sets of molecules and graphs."""

import shutil
import zipfile

import pytest
import torch
from helpers import random_edges
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Batch, Data
from torch_geometric.io import read_tu_data

import graphnn as gnn
from graphnn.data import GraphLoader, GraphSet
from graphnn.data.named import moleculenet, tu


def small_graph(nodes):
    edges = random_edges(nodes, nodes, 2 * nodes) if nodes else torch.zeros(2, 0).long()
    return Data(torch.randn(nodes, 3), edges, torch.randn(2 * nodes, 2), torch.randn(1, 2))


@given(st.lists(st.integers(0, 6), min_size=1, max_size=9), st.integers(1, 4))
def test_batches_equal_pygs(sizes, batch_size):
    graphs, seen = [*map(small_graph, sizes)], []
    for ours in GraphLoader(graphs, batch_size, shuffle=True, seed=0):
        theirs = Batch.from_data_list([graphs[row] for row in ours.rows])
        assert torch.equal(ours.graph.edge_index, theirs.edge_index)
        assert torch.equal(ours.graph.graph_index, theirs.batch)
        assert all(torch.equal(getattr(ours, n), theirs[n]) for n in ("x", "edge_attr", "y"))
        seen += ours.rows.tolist()
    assert sorted(seen) == [*range(len(sizes))]


def test_indexing():
    graphs = [*map(small_graph, (2, 0, 5))]
    packed = GraphSet.from_graphs(graphs)
    for chosen in (packed[-1], packed[1:][1], packed[[2, 2]][0], packed[[False, False, True]][0]):
        assert torch.equal(chosen.x, graphs[2].x)
    for index in (3, [0, -4], [True], 0.5):
        with pytest.raises(IndexError):
            packed[index]


def test_a_stratified_split_keeps_the_shares():
    classes = torch.tensor([0] * 80 + [1] * 20 + [2])
    train, val, test = gnn.data.random_split(101, classes=classes)
    assert [classes[part].bincount().tolist() for part in (train, val, test)] == [
        [64, 16, 1], [8, 2], [8, 2],
    ]  # fmt: skip


def test_downloads(loopback, monkeypatch):
    pytest.importorskip("rdkit")
    folder, url = loopback
    monkeypatch.setattr(moleculenet, "URL", url)
    monkeypatch.setattr(tu, "URL", url)
    (folder / "SAMPL.csv").write_text("<html>Sign in</html>")
    with pytest.raises(OSError, match=r"Get SAMPL\.csv from"):
        gnn.data.load("freesolv")
    (folder / "SAMPL.csv").write_text("smiles,expt\nC,2.0\n")
    parts = {
        "A": "1, 2\n2, 1",
        "graph_indicator": "1\n1\n2",
        "graph_labels": "2\n1",
        "node_labels": "0\n1\n0",
    }
    with zipfile.ZipFile(folder / "PROTEINS.zip", "w") as archive:
        for part, text in parts.items():
            archive.writestr(f"PROTEINS/PROTEINS_{part}.txt", text)
    with pytest.raises(FileNotFoundError, match="lacks SAMPL"):
        gnn.data.load("freesolv", download=False)
    for _ in range(2):
        assert gnn.data.load("FreeSolv").y.tolist() == [[2]]
        assert gnn.data.load("proteins").y.tolist() == [1, 0]
        shutil.rmtree(folder, ignore_errors=True)


def test_mutag_equals_pygs(data_root):
    ours, (theirs, *_) = gnn.data.load("mutag"), read_tu_data(str(data_root / "tu/MUTAG"), "MUTAG")
    assert torch.equal(ours.x, theirs.x)
    assert torch.equal(ours.y, theirs.y)
    assert torch.equal(ours.edge_attr.sum(0), theirs.edge_attr.sum(0))


@pytest.mark.filterwarnings("ignore:.*not valid")
@pytest.mark.parametrize(("name", "shape"), [("esol", (1128, 1)), ("bbbp", (2050, 1))])
def test_moleculenet(data_root, name, shape):
    mols = gnn.data.load(name)
    assert mols.y.shape == shape
    assert mols.is_valid.float().mean() > 0.99
