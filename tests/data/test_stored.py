"""The mapped graph format."""

import json

import pytest
import torch
from helpers import ROOT, random_edges

import graphnn as gnn
from graphnn.data import GraphData, container, open_graph, save_graph


def sample():
    return GraphData(
        gnn.Graph([[0, 1, 2], [1, 2, 0]], 4, relations=[0, 2, 1]),
        torch.arange(8.0).view(4, 2).half(),
        torch.tensor([0, 1, -1, 0]), torch.tensor([0.5, 1, 2]), train_mask=torch.arange(4) < 2,
        node_ids=["é", 7, (1, 2), "007"], class_names=["a", "b"], feature_names=["u", "v"],
        extras={"pos": torch.zeros(4, 0), "note": "text"},
    )  # fmt: skip


def contents(data):
    values = {**vars(data), **data.extras, "extras": None, "graph": repr(data.graph)}
    values |= {"edges": data.graph.edge_index, "relations": data.graph.relations}
    return {k: (v.dtype, v.tolist()) if torch.is_tensor(v) else v for k, v in values.items()}


@pytest.fixture
def file(tmp_path):
    save_graph(sample(), tmp_path / "a.graph")
    return tmp_path / "a.graph"


def test_a_round_trip(file):
    assert contents(open_graph(file)) == contents(sample())


def test_a_file_of_format_1_opens():
    assert contents(open_graph(ROOT / "tests/fixtures/graph-1.safetensors")) == contents(sample())


@pytest.mark.parametrize("kind", ["empty", "bipartite", "batch"])
def test_other_graphs(file, kind):
    graph = {
        "empty": gnn.Graph([], 0),
        "bipartite": gnn.Graph(random_edges(5, 3, 9), (5, 3), shared_ids=True),
        "batch": gnn.batch([gnn.Graph([[0], [1]]), gnn.Graph([], 0)]),
    }[kind]
    save_graph(graph, file)
    assert contents(open_graph(file)) == contents(GraphData(graph))


def test_open_data_and_its_file_do_not_affect_each_other(file):
    data = open_graph(file)
    data.x.zero_()
    assert contents(open_graph(file)) == contents(sample())
    save_graph(gnn.Graph([], 1), file)
    assert data.y.tolist() == [0, 1, -1, 0]


def test_every_cut_and_every_altered_byte_is_an_error(file):
    whole = file.read_bytes()
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            file.write_bytes(damaged)
            with pytest.raises(ValueError, match=r"a\.graph.* damaged"):
                open_graph(file)


def test_edges_are_checked_whatever_the_checksum_says(file):
    description, tensors = container.read(file, "graph")
    tensors["edges"][0, 1] = 99
    container.write(file, "graph", description, tensors)
    with pytest.raises(ValueError, match=r"edge 1 \(99 -> 2\) is out of range"):
        open_graph(file, verify=False)


def test_a_failed_write_leaves_the_old_file(file, monkeypatch):
    def fail(tensors, path, metadata):
        path.write_bytes(b"half")
        raise OSError("no space left")

    monkeypatch.setattr("safetensors.torch.save_file", fail)
    with pytest.raises(OSError, match="no space"):
        save_graph(gnn.Graph([], 1), file)
    assert [*file.parent.iterdir()] == [file]
    assert open_graph(file).graph.num_edges == 3


def test_features_larger_than_memory(file):
    """The file is made by hand, with a hole in place of 256 GiB of zeros."""
    save_graph(GraphData(gnn.Graph([[0], [1]], 2**22), torch.zeros(2**22, 0)), file)
    whole = file.read_bytes()
    start = 8 + int.from_bytes(whole[:8], "little")
    header, size = json.loads(whole[8:start]), len(whole) - start
    size += -size % 4
    header["x"] |= {"shape": [2**22, 2**14], "data_offsets": [size, size + 2**38]}
    header["others"] |= {"shape": [4], "data_offsets": [size - 4, size]}
    metadata = header.pop("__metadata__")
    types = {"F32": "torch.float32", "I32": "torch.int32", "U8": "torch.uint8"}
    shapes = [(name, types[e["dtype"]], e["shape"]) for name, e in sorted(header.items())]
    metadata["header_checksum"] = container.checksum(metadata["description"], shapes)
    text = json.dumps({**header, "__metadata__": metadata}).encode().ljust(1024)
    with file.open("wb") as stream:
        stream.write(len(text).to_bytes(8, "little") + text + whole[start:] + b"  ")
        stream.truncate(8 + len(text) + size + 2**38)
    data = open_graph(file, verify=False)
    (sample,) = gnn.data.NeighborLoader(data.graph, [1, 2**22 - 1], [5])
    assert gnn.nn.SAGEConv(2**14, 2)(data.x[sample.nodes], sample.blocks[0]).shape == (2, 2)
    file.unlink()
