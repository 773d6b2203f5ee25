"""Links as a task of `fit`."""

import networkx
import numpy
import pandas
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import ndcg_score
from torch.testing import assert_close

import graphnn as gnn
from graphnn.data import read_links
from graphnn.data.linking.evidence import Asked, Evidence

QUICK = {"progress": False, "epochs": 3}


def plays(users=150, seed=0):
    """Three tastes. Users and items are both numbered from 0."""
    random = numpy.random.default_rng(seed)
    user = random.integers(users, size=10 * users)
    item = 3 * random.integers(20, size=len(user)) + user % 3
    return pandas.DataFrame({"user": user, "item": item})


def fitted(links, **options):
    model = gnn.models.for_data(links)
    return model, gnn.fit(model, links, **QUICK | options)


@pytest.fixture(scope="module")
def recommender():
    links = read_links(table := plays(), bipartite=True)
    return table, links, *fitted(links)


@given(seed=st.integers(0, 999), is_timed=st.booleans())
def test_paths_are_counted_as_by_matrices(seed, is_timed):
    random = numpy.random.default_rng(seed)
    pairs, times = random.integers(14, size=(2, 40)), random.integers(9, size=40) * 1.0
    pairs, times = pairs[:, pairs[0] != pairs[1]], times[pairs[0] != pairs[1]]
    evidence = Evidence(pairs, 14, "directed", times if is_timed else None)
    moments = random.integers(10, size=14) * 1.0
    asked = Asked(
        numpy.arange(14), numpy.tile(numpy.arange(14), (14, 1)), moments if is_timed else None
    )
    counts = evidence._count_paths(asked)[0].numpy()
    for source in range(14):
        sent = numpy.zeros((14, 14))
        numpy.add.at(sent, tuple(pairs[:, times < moments[source]] if is_timed else pairs), 1)
        a = sent + sent.T
        by_degree, onward = a / a.sum(0).clip(1), a * (numpy.arange(14) != source)[:, None]
        expected = {0: a @ a, 3: by_degree @ a, 4: sent, 5: sent.T, 8: a @ a @ onward}
        expected[10] = by_degree @ by_degree @ onward
        for column, matrix in expected.items():
            numpy.testing.assert_allclose(counts[source, :, column], matrix[source], rtol=1e-5)


def test_recommendations_are_the_best_new_pairs(recommender, tmp_path):
    table, links, model, report = recommender
    assert report.test["roc_auc"] > 0.8
    gnn.save(model, tmp_path / "m.safetensors")
    best = gnn.recommend(gnn.load(tmp_path / "m.safetensors"), table, k=3)
    assert best.groupby("source").size().to_dict() == dict.fromkeys(range(150), 3)
    assert (best.source % 3 == best.target % 3).mean() > 0.98
    assert best.merge(table, left_on=["source", "target"], right_on=["user", "item"]).empty
    new = sorted(set(range(60)) - set(table.item[table.user == 7]))
    scores = gnn.predict(model, links, pairs=[("7", item) for item in new])
    own = best[best.source == 7]
    assert own.target.tolist() == [new[at] for at in scores.topk(3).indices]
    assert_close(torch.tensor(own.score.to_numpy()).float(), scores.topk(3).values)
    assert len(gnn.recommend(model, links, k=1000, sources=[7])) == len(new)
    with pytest.warns(UserWarning, match="1 id.* not among the links.*'ann'"):
        assert len(gnn.recommend(model, links, sources="ann")) == 10


def test_the_ranking_scores_agree_with_recommend(recommender):
    table, links, model, report = recommender
    train, val, test = (table.iloc[rows.numpy()] for rows in report.split)
    hidden = links.read_by(model.fitted_task).split_into(report.split)
    recalls, gains = [], []
    for user, own in test.groupby("user"):
        others = pandas.concat([train, val]).query("user == @user").item
        items = numpy.setdiff1d(range(60), others)
        scores = gnn.predict(model, hidden, pairs=[(user, item) for item in items]).numpy()
        is_wanted = numpy.isin(items, own.item)
        recalls.append(is_wanted[(-scores).argsort()[:20]].sum() / is_wanted.sum())
        gains.append(ndcg_score([is_wanted], [scores], k=20))
    assert report.test["recall@20"] == pytest.approx(numpy.mean(recalls))
    assert report.test["ndcg@20"] == pytest.approx(numpy.mean(gains), abs=1e-3)


@pytest.mark.parametrize("way", ["directed", "undirected", "mutual"])
def test_random_links_cannot_be_predicted(way):
    edges = numpy.array(networkx.gnm_random_graph(600, 2500, seed=0, directed=True).edges)
    edges = numpy.vstack([edges, edges[:2000, ::-1], edges[:500]]) if way == "mutual" else edges
    links = read_links(pandas.DataFrame(edges), undirected=way == "undirected")
    model, report = fitted(links, split=(0.7, 0.1, 0.2))
    assert abs(report.test["roc_auc"] - 0.5) < 0.06
    # Nor does a known link give itself away.
    others = numpy.random.default_rng(0).integers(600, size=(2000, 2))
    assert (
        abs(gnn.predict(model, links).mean() - gnn.predict(model, links, pairs=others).mean())
        < 0.03
    )


def test_held_out_links_change_no_weight():
    table, found = plays().drop_duplicates(), []
    parts = [numpy.arange(*ends) for ends in ((800,), (800, 900), (900, len(table)))]
    for own in (
        table,
        pandas.concat([table[:900], table[900:].assign(item=table.item[0]).iloc[:0]]),
    ):
        split = [*parts[:2], parts[2][: len(own) - 900]]
        found.append(fitted(read_links(own, bipartite=True), split=split, epochs=1)[0].state_dict())
    assert_close(*found)


def test_an_undirected_pair_has_one_score_and_nodes_get_vectors():
    graph = networkx.planted_partition_graph(4, 40, 0.25, 0.01, seed=0)
    links = read_links(gnn.data.GraphData.from_networkx(graph))
    model, report = fitted(links)
    assert links.way == "undirected" and report.test["roc_auc"] > 0.8
    pairs = numpy.random.default_rng(0).integers(160, size=(200, 2))
    assert_close(*(gnn.predict(model, links, pairs=own) for own in (pairs, pairs[:, ::-1])))
    vectors = torch.nn.functional.normalize(gnn.embed(model, links)[:, :4])
    nearest = (vectors @ vectors.T).fill_diagonal_(0).argmax(1)
    assert (nearest // 40 == torch.arange(160) // 40).float().mean() > 0.95


def messages(answers=0.7, count=1500):
    """Most answer the one before."""
    random, rows = numpy.random.default_rng(0), [("p0", "p1")]
    while len(rows) < count:
        new = tuple(f"p{at}" for at in random.choice(80, 2, replace=False))
        rows.append(rows[-1][::-1] if random.random() < answers else new)
    when = numpy.datetime64("2024-01-01T00") + numpy.arange(count)
    return pandas.DataFrame(rows, columns=["from", "to"]).assign(sent=when)


def test_by_time_only_the_past_counts():
    table = messages()
    model, report = fitted(read_links(table))
    assert report.split[2].tolist() == [*range(1350, 1500)]
    assert report.test["roc_auc"] > 0.8
    assert (
        abs(fitted(read_links(messages(0)), split=(0.5, 0.1, 0.4))[1].test["roc_auc"] - 0.5) < 0.05
    )
    asked = table[690:700]
    expected = gnn.predict(model, table, pairs=asked)
    assert_close(gnn.predict(model, table[:699], pairs=asked), expected)
    assert_close(gnn.predict(model, table.sample(frac=1, random_state=0), pairs=asked), expected)
    assert_close(gnn.predict(model, table)[690:700], expected)
    assert_close(gnn.predict(model, table, pairs=asked.rename(columns={"sent": "as_of"})), expected)
    unix = table.assign(sent=table.sent.astype("datetime64[ms]").astype(int))
    assert_close(gnn.predict(model, unix, pairs=asked), expected)
    assert gnn.fine_tune(model, read_links(messages(0.7, 2000)), **QUICK)[1].test["roc_auc"] > 0.7


@pytest.mark.parametrize("is_real", [True, False])
def test_labels_on_links(is_real, tmp_path):
    table, random = plays().drop_duplicates(), numpy.random.default_rng(0)
    table["price"] = random.random(len(table))
    stars = random.normal(size=150)[table.user] + random.normal(size=60)[table.item] + table.price
    table["stars"] = stars if is_real else random.permutation(stars)
    model, report = fitted(read_links(table, target="stars", bipartite=True), epochs=15)
    assert report.test["r2"] > 0.7 if is_real else report.test["r2"] < 0.1
    asked = table[:5].drop(columns="stars")
    assert_close(gnn.predict(model, table, pairs=asked), gnn.predict(model, table)[:5])
    gnn.write_predictions(model, table, tmp_path / "out.csv", pairs=asked)
    assert [*pandas.read_csv(tmp_path / "out.csv")] == ["user", "item", "price", "predicted_stars"]
    with pytest.raises(ValueError, match="no columns named 'price'"):
        gnn.predict(model, table, pairs=[(0, 0)])


def test_any_model_of_nodes_learns_links():
    graph = networkx.planted_partition_graph(8, 25, 0.4, 0.002, seed=0)
    links = read_links(gnn.data.GraphData(gnn.Graph.from_networkx(graph), torch.randn(200, 16)))
    model = gnn.models.GCN(16, 32, 2)
    assert gnn.fit(model, links, epochs=10, progress=False).test["roc_auc"] > 0.85
    best = gnn.recommend(model, links, 2)
    assert (best.source // 25 == best.target // 25).mean() > 0.7


def test_refusals(recommender):
    table, links, model, _ = recommender
    with pytest.raises(ValueError, match="bipartite=True"):
        read_links(table)
    with pytest.raises(ValueError, match="lead from 'user'"):
        gnn.recommend(model, read_links(table[["item", "user"]], bipartite=True))
    with pytest.raises(ValueError, match="may say that this is no link"):
        read_links(table.assign(label=table.user % 2), bipartite=True)
    with pytest.raises(ValueError, match="each pair is"):
        gnn.predict(model, links, pairs=[1, 2])
    with pytest.raises(ValueError, match="for links with labels"):
        fitted(links, metric="roc_auc")
    with pytest.raises(ValueError, match="may be any of 'sent', 'read'"):
        read_links(messages().assign(read=lambda own: own.sent))
