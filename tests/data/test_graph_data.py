import networkx
import pytest
import scipy.sparse
import torch
from torch.testing import assert_close
from torch_geometric.data import Data

import graphnn as gnn
from graphnn.data import GraphData


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("library", ["networkx", "pyg"])
def test_round_trip_keeps_everything(library, dtype):
    data = GraphData(
        gnn.Graph([[0, 0, 2], [1, 1, 0]], 4),
        torch.randn(4, 3, dtype=dtype),
        torch.tensor([1, 0, 1, 1]),
        torch.rand(3, dtype=dtype),
        torch.randn(3, 2, dtype=dtype),
        torch.tensor([True, False, True, False]),
        node_ids=["d", 7, "a", "alone"],
        class_names=["unused", "yes", "no"],
    )
    back = getattr(GraphData, f"from_{library}")(getattr(data, f"to_{library}")())
    assert torch.equal(back.graph.edge_index, data.graph.edge_index)
    assert (back.node_ids, back.class_names) == (data.node_ids, data.class_names)
    for name in ("x", "y", "edge_weight", "edge_attr", "train_mask"):
        assert_close(getattr(back, name), getattr(data, name), rtol=0, atol=0)


def test_other_pyg_attributes_and_graph_labels_survive():
    source = Data(x=torch.ones(2, 1), y=torch.tensor([[0.5]]), pos=torch.randn(2, 3), smiles="CC")
    data = GraphData.from_pyg(source)
    assert (data.to_pyg().smiles, data.to_pyg().pos is source.pos) == ("CC", True)
    assert_close(GraphData.from_networkx(data.to_networkx()).y, source.y)


def test_scipy_round_trip():
    matrix = scipy.sparse.random_array((5, 5), density=0.4, format="csr", rng=0)
    data = GraphData.from_scipy(matrix, x=torch.ones(5, 2))
    assert (data.to_scipy() != matrix).nnz == 0
    assert gnn.nn.GCNConv(2, 2)(data.x, data.graph, data.edge_weight).dtype == torch.float32


def test_karate_club():
    source = networkx.karate_club_graph()
    data = GraphData.from_networkx(source, y="club")
    assert (data.class_names, data.y.bincount().tolist()) == (["Mr. Hi", "Officer"], [17, 17])
    assert (data.to_scipy() != networkx.to_scipy_sparse_array(source)).nnz == 0


def test_missing_attributes_are_named():
    source = networkx.path_graph(["a", "b"])
    source.nodes["a"]["x"] = [1.0]
    with pytest.raises(ValueError, match="node 'b' has no 'x'"):
        GraphData.from_networkx(source)
    with pytest.raises(ValueError, match="no node has the attribute 'label'"):
        GraphData.from_networkx(source, y="label")
    with pytest.raises(ValueError, match="x has 3 rows"):
        GraphData(gnn.Graph([], 2), torch.ones(3, 1))


def test_own_edge_fields_follow_to_undirected():
    fields = {
        "length": torch.tensor([1.0, 3, 5]),
        "year": torch.tensor([7, 8, 9]),
        "edge_name": [*"abc"],
    }
    source = Data(edge_index=torch.tensor([[0, 1, 1], [1, 0, 2]]), pos=torch.rand(4, 2), **fields)
    found = GraphData.from_pyg(source).to_undirected().to_pyg()
    assert found.edge_index.T.tolist() == [[0, 1], [1, 0], [1, 2], [2, 1]]
    assert (found.length.tolist(), found.year.tolist()) == ([2, 2, 5, 5], [7, 8, 9, 9])
    assert (found.edge_name, found.pos is source.pos) == ([*"abcc"], True)


def test_relations_stay_apart_in_to_undirected():
    graph = gnn.Graph([[0, 0, 1, 2], [1, 1, 2, 1]], relations=[0, 1, 2, 3])
    found = GraphData(graph).to_undirected().graph
    triples = torch.cat([found.edge_index, found.relations[None]]).T.tolist()
    assert triples == [[0, 1, 0], [0, 1, 1], [1, 0, 0], [1, 0, 1], [1, 2, 2], [2, 1, 3]]


def test_a_missing_label_stays_missing_in_networkx():
    data = GraphData(gnn.Graph([], 3), y=torch.tensor([0, -1, 1]), class_names=["a", "b"])
    assert GraphData.from_networkx(data.to_networkx()).y.tolist() == [0, -1, 1]
