"""The models' `jk` and `norm` options."""

import pytest
import torch
import torch_geometric.nn as pyg
from helpers import assert_same, labelled_graph, labelled_molecules, leaf, random_edges
from torch.testing import assert_close

import graphnn as gnn

OPTIONS = [
    {"jk": "last", "norm": "BatchNorm", "norm_kwargs": {"eps": 0.1}, "act_first": True},
    {"jk": "cat", "norm": "graph_norm"},
    {"jk": "max", "norm": "layer_norm", "act": "leaky_relu", "act_kwargs": {"negative_slope": 0.3}},
    {"jk": "lstm", "norm": "instance_norm"},
]


def graphs(*sizes):
    return gnn.batch(gnn.Graph(random_edges(n, n, 3 * n) if n else [], n) for n in sizes)


@pytest.mark.parametrize("name", ["GCN", "GraphSAGE", "GAT", "GIN"])
@pytest.mark.parametrize(
    "options", [*OPTIONS, {"norm": pyg.PairNorm()}, {"norm": torch.nn.LayerNorm(6)}], ids=str
)
def test_equals_pyg(name, options):
    size = 3, 6, 3, 2 if "jk" in options else None
    ours, theirs = (
        getattr(models, name)(*size, **options).double() for models in (gnn.models, pyg)
    )
    ours.load_state_dict(theirs.state_dict())
    big, x = graphs(4, 0, 7), leaf(11, 3)
    edges, index = big.edge_index, big.graph_index
    for graph, ours_gets, theirs_gets in (
        (big, None, index),
        (edges, index, index),
        (edges, None, None),
    ):
        assert_same(
            lambda graph=graph, batch=ours_gets: ours(x, graph, batch=batch),
            lambda batch=theirs_gets: theirs(x, edges, batch=batch),
            [x],
            tolerance=1e-7,
        )
    assert ours.eval()(x[:0], graphs(0)).shape == (0, ours.out_channels)


@pytest.mark.parametrize("jk", ["last", "cat", "max", "lstm"])
def test_blocks_and_inference_by_layer_give_the_whole_graphs_result(jk):
    model, data = gnn.models.GraphSAGE(4, 6, 3, 2, jk=jk).eval(), labelled_graph("alike", 60)
    expected = model(data.x, data.graph)
    assert_close(gnn.infer_by_layer(model, data.x, data.graph), expected)
    (sample,) = gnn.data.NeighborLoader(data.graph, [3, 5], [-1] * 3, batch_size=2, shuffle=False)
    assert_close(model(data.x[sample.nodes], sample.blocks), expected[[3, 5]])


def test_a_norm_over_the_whole_graph_is_not_computed_in_parts():
    model, data = gnn.models.GCN(4, 6, 2, 2, norm="graph_norm"), labelled_graph("alike", 60)
    with pytest.raises(TypeError, match="a layer at a time"):
        gnn.infer_by_layer(model, data.x, data.graph)
    gnn.fit(model, data, epochs=1, fanouts=[3, 3], progress=False)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.filterwarnings("error:this model will need")
def test_is_fitted_saved_and_loaded(tmp_path, options):
    data = labelled_molecules()
    model = gnn.models.GCN(-1, 6, 2, 2, **options)
    gnn.fit(model, data, epochs=1, progress=False)
    gnn.save(model, tmp_path / "model")
    loaded, expected = gnn.load(tmp_path / "model"), gnn.predict(model, data)
    assert_close(gnn.predict(loaded, data), expected)
    assert_close(gnn.predict(loaded, data.smiles[7:9]), expected[7:9])


@pytest.mark.parametrize(
    ("name", "options"),
    [("GraphSAGE", o) for o in OPTIONS] + [("GAT", {"add_self_loops": False})],
    ids=str,
)
def test_to_hetero(name, options):
    kinds = [("a", "to", "b"), ("b", "back", "a"), ("a", "near", "a")]
    x = {"a": leaf(7, 3), "b": leaf(5, 2)}
    edges = {kind: random_edges(len(x[kind[0]]), len(x[kind[2]]), 20) for kind in kinds}
    ours, theirs = (
        pyg.to_hetero(getattr(models, name)((-1, -1), 6, 2, 2, **options), ([*x], kinds)).double()
        for models in (gnn.models, pyg)
    )
    expected = theirs(x, edges)
    ours.load_state_dict(theirs.state_dict())
    assert_close(ours(x, edges), expected)


def test_compiles_whole():
    model = gnn.models.GCN(3, 4, jk="max", norm="graph_norm")
    big, x = graphs(4, 7), torch.randn(11, 3)
    assert_close(torch.compile(model, fullgraph=True, backend="eager")(x, big), model(x, big))


@pytest.mark.parametrize("options", [{"jk": "sum"}, {"norm": "none"}, {"norm_kwargs": {"eps": 1}}])
def test_refuses(options):
    with pytest.raises(ValueError, match=r"not supported|resolve|by name"):
        gnn.models.GCN(3, 4, **options)
