"""Files that `torch.save` wrote before the modules were grouped. Never write them again."""

import inspect
import pickle

import pytest
import torch
from helpers import ROOT
from torch.testing import assert_close

import graphnn as gnn
from graphnn.graph.sampling.subgraph import Subgraph

FIXTURES = ROOT / "tests/fixtures"


@pytest.fixture
def stored():
    return torch.load(FIXTURES / "pickled-objects-1.pt", weights_only=False)


@pytest.mark.parametrize("weights_only", [True, False])
def test_graphs_open(weights_only):
    found = torch.load(FIXTURES / "pickled-graphs-1.pt", weights_only=weights_only)
    graphs = found["graphs"]
    assert_close({name: graph.edge_index for name, graph in graphs.items()}, found["edges"])
    assert graphs["batch"].num_graphs == 2
    assert graphs["block"].nodes.shape == (graphs["block"].num_src,)
    assert found["grid"].is_masked


def test_a_subgraph_keeps_its_old_name():
    assert (Subgraph, "graphnn.graph.subgraph.Subgraph") in torch.serialization.get_safe_globals()
    assert pickle.loads(b"cgraphnn.graph.subgraph\nSubgraph\n.") is Subgraph


def test_layers_are_still_refused_with_weights_only():
    with pytest.raises(pickle.UnpicklingError):
        torch.load(FIXTURES / "pickled-objects-1.pt")


def test_models_give_their_answers(stored):
    for model, inputs, expected in stored["calls"].values():
        for twin in model, pickle.loads(pickle.dumps(model)):
            assert_close(twin(*inputs), expected)
            twin.train()(*inputs).sum().backward()


def test_a_lifted_model_shows_its_arguments(stored):
    model = stored["calls"]["lifted"][0]
    assert [*inspect.signature(model.forward).parameters][:2] == ["x", "edge_index"]


def test_a_fitted_model_predicts_saves_and_goes_on(stored, tmp_path):
    model, data = stored["fitted"], stored["data"]
    gnn.save(model, tmp_path / "model")
    for twin in model, gnn.load(tmp_path / "model"):
        assert_close(gnn.predict(twin, data), stored["predicted"])
        assert twin.fitted_task.schema.feature_names == ["a", "b"]
    with pytest.warns(UserWarning, match="which rows"):
        gnn.fit(model, data, epochs=1)


def test_data_opens(stored):
    assert stored["data"].to_undirected().graph.num_edges == 48
    assert [graph.y.item() for graph in stored["graph set"][1:]] == [1, 2]
    assert_close(stored["sparse"].to_dense(), torch.eye(3))
    assert_close(stored["signal"].dense()[0, 0], torch.eye(3))


def test_our_own_files_name_no_module(tmp_path):
    data = gnn.data.GraphData(gnn.chain(24), torch.randn(24, 2), torch.arange(24) % 2)
    model = gnn.models.GAT(2, 2, act="elu")
    gnn.fit(model, data, epochs=1, checkpoint=tmp_path / "checkpoint")
    gnn.save(model, tmp_path / "model")
    gnn.data.save_graph(data, tmp_path / "graph")
    for text in repr(model).encode(), *(file.read_bytes() for file in tmp_path.iterdir()):
        assert b"graphnn." not in text  # a checkpoint has the checksum of the repr
