"""The default model for nodes, where the features say little or a class is rare."""

from dataclasses import replace

import pytest
import sklearn.metrics
import torch
from helpers import labelled_graph
from tables import fitted, uncalibrated
from torch.testing import assert_close

import graphnn as gnn
from graphnn.data import GraphData
from graphnn.data.inputs import are_words
from graphnn.training.blending import best_shares


def with_junk(data):
    return replace(data, x=torch.randn(len(data.y), 2), feature_names=None)


def test_cora_with_irrelevant_features(data_root):
    cora = gnn.data.load("cora", data_root)
    data = with_junk(GraphData(cora.graph, y=cora.y))
    assert fitted(data, epochs=100)[1].test["accuracy"] > 0.84


@pytest.mark.parametrize("links", ["alike", "opposite"])
@pytest.mark.parametrize("is_measured", [False, True])
def test_junk_features_cost_nothing(links, is_measured):
    data = labelled_graph(links)
    if is_measured:
        data = replace(data, y=10.0 * data.y + torch.randn(1000))
    bare, junk = (fitted(d, epochs=80)[1].test for d in (replace(data, x=None), with_junk(data)))
    score = "r2" if is_measured else "accuracy"
    assert junk[score] > bare[score] - 0.05 > 0.7


def test_no_node_is_stored_where_the_features_suffice():
    data = labelled_graph("random")
    model, report = fitted(data)
    assert model.fitted_task.known_nodes is None
    assert (len(report.histories), [spare.num_nodes for spare in model.members[4:]]) == (4, [0, 0])


@pytest.fixture(scope="module")
def by_id():
    torch.manual_seed(0)
    data = replace(with_junk(labelled_graph("alike")), node_ids=[*range(1000)])
    return data, fitted(data, epochs=40)[0]


def test_it_is_saved_and_called_like_any_other(by_id, tmp_path):
    data, model = by_id
    gnn.save(model, tmp_path / "a")
    expected = uncalibrated(model, data)
    assert isinstance(model.best, gnn.models.IdNetwork)
    assert_close(model(data.x, data.graph).softmax(1), expected)
    for into in (None, gnn.models.for_data(data)):
        assert torch.equal(uncalibrated(gnn.load(tmp_path / "a", into), data), expected)
    assert torch.equal(uncalibrated(model, replace(data, x=data.x + 1)), expected)


def test_a_new_node_follows_its_neighbours(by_id):
    data, model = by_id
    edges = torch.cat(
        [data.graph.edge_index, torch.tensor([[1000] * 3 + [1001] * 3, [0, 2, 4, 1, 3, 5]])], 1
    )
    grown = GraphData(gnn.Graph(edges), torch.cat([data.x, torch.zeros(2, 2)]))
    assert gnn.predict(model, grown)[-2:].argmax(1).tolist() == [0, 1]


@pytest.mark.parametrize("has_ids", [True, False])
def test_a_second_graph_that_is_numbered_alike_is_wholly_new(by_id, has_ids):
    torch.manual_seed(1)
    model, edges = by_id[1], torch.randint(1000, (2, 4000))
    other = GraphData(
        gnn.Graph(edges, 1000), torch.randn(1000, 2), node_ids=[*range(1000)] if has_ids else None
    )
    with pytest.warns(UserWarning, match="1000 node.* from their features"):
        found = uncalibrated(model, other)
    assert_close(found, model.members[model.best.fallback](other.x, other.graph).softmax(1))


def test_nodes_without_ids_are_found_by_their_features(by_id):
    (data, model), order = by_id, torch.randperm(1000)
    renumbered = GraphData(gnn.Graph(order.argsort()[data.graph.edge_index], 1000), data.x[order])
    assert_close(gnn.predict(model, renumbered), gnn.predict(model, data)[order])


def test_another_graph_with_the_same_ids_is_not_mistaken_for_it(by_id):
    model = by_id[1]
    other = GraphData(gnn.Graph([[0, 1], [1, 2]], 5), torch.randn(5, 2), node_ids=[*range(5)])
    with pytest.warns(UserWarning, match="5 node.* from their features"):
        found = uncalibrated(model, other)
    assert_close(found, model.members[model.best.fallback](other.x, other.graph).softmax(1))


def test_a_model_without_features_notices_another_numbering():
    data = replace(labelled_graph("alike"), x=None)
    model, _ = fitted(data, epochs=1)
    with pytest.warns(UserWarning, match="are they the same nodes"):
        gnn.predict(model, data.to_pyg().subgraph(torch.arange(300, 1000)))


@pytest.mark.parametrize("wild", [[9999.0], [-1e6, 1e6], [999.0] * 8])
def test_a_few_wild_cells_do_no_harm(wild, tmp_path):
    x = torch.randn(600, 1)
    data = GraphData(gnn.Graph(torch.randint(600, (2, 900)), 600), x, (x[:, 0] > 0).long())
    x[: len(wild), 0] = torch.tensor(wild)
    model, report = fitted(data, epochs=40)
    assert report.test["accuracy"] > 0.9
    gnn.save(model, tmp_path / "a")
    assert torch.equal(gnn.predict(gnn.load(tmp_path / "a"), data), gnn.predict(model, data))


@pytest.mark.parametrize(("share", "seed"), [(0.03, 0), (0.03, 1), (0.015, 2)])
def test_rare_positives_do_as_well_as_a_regression(share, seed):
    torch.manual_seed(seed)
    y = (torch.rand(4000) < share).long()
    data = GraphData(
        gnn.Graph(torch.randint(4000, (2, 8000)), 4000), torch.randn(4000, 8) + 0.5 * y[:, None], y
    )
    split = gnn.data.random_split(4000, (0.4, 0.1, 0.5), seed, y)
    scores = []
    for labels in (y, y * 2.0 + 1):
        model, _ = fitted(replace(data, y=labels), split=split, epochs=100)
        scores.append(
            sklearn.metrics.roc_auc_score(y[split[2]], gnn.predict(model, data)[split[2], -1])
        )
    assert scores[0] > scores[1] - 0.01


def test_a_label_from_afar_goes_to_the_deep_network(tmp_path):
    """On a ring, it is the sign of the sum of the features four steps to either side."""
    nodes, x = torch.arange(1500), torch.randn(1500, 1)
    ring = gnn.Graph(torch.stack([nodes, nodes.roll(1)]))
    data = GraphData(ring, x, (x.roll(4, 0) + x.roll(-4, 0) > 0).long().flatten()).to_undirected()
    model, report = fitted(data, epochs=150)
    assert report.chosen["12 hops"] > 0.5 and "12 hops" in str(report)
    gnn.save(model, tmp_path / "a")
    assert torch.equal(gnn.predict(gnn.load(tmp_path / "a"), data), gnn.predict(model, data))


def test_a_blend_is_the_mean_of_its_members_by_their_shares():
    data = labelled_graph("alike", 200)
    members = [gnn.models.NodeNetwork(4, 8, 2, hops=hops) for hops in (0, 1, 2)]
    model = gnn.models.Choice(members, blends=True).eval()
    model.blend([0.25, 0, 0.75])
    expected = 0.25 * members[0](data.x, data.graph) + 0.75 * members[2](data.x, data.graph)
    assert_close(model(data.x, data.graph), expected)
    assert_close(gnn.infer_by_layer(model, data.x, data.graph), expected)
    again = gnn.models.Choice(members, blends=True)
    again.load_state_dict(model.state_dict())
    assert (again.best, again.in_use()) == (members[2], [(members[0], 0.25), (members[2], 0.75)])


def test_shares_find_a_mean_that_no_member_has():
    outputs = torch.tensor([1.0, -3.0, 50.0]).view(3, 1, 1)
    assert best_shares(outputs, 0, lambda out: float(out.square())) == [0.75, 0.25, 0]


def test_stop_words_are_words_and_a_measurement_is_not():
    counts = (torch.rand(1000, 600) < 0.05) * torch.randint(1, 9, (1000, 600)).float()
    counts[10:, 0] = 2
    assert are_words(counts)
    assert not are_words(torch.cat([counts, 40 * counts[:, :1]], 1))
    assert not are_words(torch.cat([counts, torch.rand(1000, 1) + 1], 1))
