"""Fitting to databases and to typed graphs."""

import numpy
import pandas
import pytest
import torch
import torch_geometric.nn as pyg
from shop import START, ordered_within, shop
from torch.testing import assert_close
from torch_geometric.data import HeteroData

import graphnn as gnn
from graphnn.data import TypedData, read_tables

QUIET = {"progress": False}


def task_of(tables, labels):
    return read_tables(tables).task("customers", "active", labels=labels, time="date")


def small_model(task):
    metadata = task.graph.metadata()
    return gnn.models.TypedNetwork(metadata, task.kind, [-1] * 4, 16, 2, 3, fanouts=(8, 3, 1))


@pytest.fixture(scope="module")
def fitted():
    tables = shop()
    task = task_of(tables, labels := ordered_within(tables, -30, 0))
    model = gnn.models.for_data(task)
    return tables, labels, model, gnn.fit(model, task, epochs=4, **QUIET)


def test_the_past_is_learned_and_the_newest_labels_are_tested(fitted):
    _, labels, _, report = fitted
    assert report.test["roc_auc"] > 0.97
    assert labels.date[report.split[1].numpy()].max() < labels.date[report.split[2].numpy()].min()


def test_a_random_future_cannot_be_learned():
    tables = shop()
    task = task_of(tables, ordered_within(tables, 1, 30))
    report = gnn.fit(small_model(task), task, epochs=6, split=(0.6, 0.1, 0.3), **QUIET)
    assert report.test["roc_auc"] < 0.6


def with_another_future(tables, date):
    """Later orders are changed or deleted with their lines, and later shipments are put off."""
    orders, lines = tables["orders"].copy(), tables["order_lines"].copy()
    is_later = orders.date > date
    orders.loc[is_later, ["total", "customer_id"]] = 1e6, 100
    orders.loc[orders.shipped > date, "shipped"] += numpy.timedelta64(9, "D")
    lines.loc[lines.order_id.isin(orders.order_id[is_later]), "count"] = 77
    orders = orders[~(is_later & (orders.order_id % 2 == 0))]
    return tables | {"orders": orders, "order_lines": lines[lines.order_id.isin(orders.order_id)]}


def test_later_rows_change_no_prediction(fitted):
    tables, labels, model, _ = fitted
    asked = labels[labels.date <= (date := START + 150)]
    expected = gnn.predict(model, task_of(tables, asked))
    assert_close(gnn.predict(model, task_of(with_another_future(tables, date), asked)), expected)
    changed = gnn.predict(model, task_of(with_another_future(tables, date - 40), asked))
    assert not torch.allclose(changed, expected)


def test_later_rows_change_no_weight():
    tables, found = shop(), []
    labels = ordered_within(tables, -30, 0)[:480]
    for own in (tables, with_another_future(tables, labels.date.max())):
        torch.manual_seed(0)
        model = small_model(task := task_of(own, labels))
        gnn.fit(model, task, epochs=1, **QUIET)
        found.append(model.state_dict())
    assert_close(*found)


def test_a_saved_model_reads_a_later_copy(fitted, tmp_path):
    tables, labels, model, _ = fitted
    gnn.save(model, tmp_path / "m.safetensors")
    loaded, asked = gnn.load(tmp_path / "m.safetensors"), labels[-120:].drop(columns="active")
    expected = gnn.predict(model, task_of(tables, labels[-120:]))
    newcomer = pandas.DataFrame({"id": [7], "plan": ["gold"], "age": [None]})
    later = {"notes": newcomer[["id"]]} | dict(reversed(tables.items()))
    later["customers"] = pandas.concat([newcomer, tables["customers"][::-1]]).iloc[:, ::-1]
    assert_close(gnn.predict(loaded, later, labels=asked), expected)
    assert gnn.write_predictions(loaded, later, tmp_path / "now.csv") == 121
    written = pandas.read_csv(tmp_path / "now.csv")
    assert (written.id[0], written.time[0]) == (7, f"{tables['orders'].date.max():%Y-%m-%d}")
    assert_close(
        gnn.predict(loaded, later, labels=asked[["customer_id"]]).flip(0),
        gnn.predict(loaded, later)[1:],
    )
    assert gnn.embed(loaded, later).shape == (121, 64)
    with pytest.raises(ValueError, match="no columns named 'total'"):
        gnn.predict(loaded, tables | {"orders": tables["orders"].drop(columns="total")})


@pytest.mark.parametrize("is_real", [True, False])
def test_a_column_is_predicted_without_itself_or_its_copy(is_real):
    tables = shop(400, 1200)
    customers = tables["customers"]
    spent = tables["orders"].groupby("customer_id").total.sum().reindex(customers.id).fillna(0)
    spent = numpy.log1p(spent.to_numpy())
    customers["worth"] = spent if is_real else numpy.random.default_rng(0).permutation(spent)
    customers["cents"] = 100 * customers.worth
    task = read_tables(tables).task("customers", "worth")
    model = gnn.models.for_data(task)
    report = gnn.fit(model, task, epochs=25, split=(0.6, 0.2, 0.2), **QUIET)
    assert report.test["r2"] > 0.8 if is_real else report.test["r2"] < 0.1
    value, low, high = gnn.predict(model, tables, interval=0.8)
    assert ((low < value) & (value < high)).all()


@pytest.mark.parametrize("is_timed", [True, False])
def test_labels_that_are_stored_in_the_database_stay_hidden(is_timed):
    tables, random = shop(300), numpy.random.default_rng(0)
    labels = ordered_within(tables, 1, 30)
    labels["active"] = random.random(len(labels)) < 0.5
    if is_timed:
        tables["labels"] = labels = labels[:1500].assign(
            later=labels.active + random.random(len(labels))
        )
        task = task_of(tables, labels)
    else:
        tables["customers"]["active"] = labels.active[:300]
        tables["profiles"] = labels[:300].drop(columns="date")
        task = read_tables(tables).task("customers", "active")
    model = gnn.models.TypedNetwork(
        task.graph.metadata(), "customers", [-1] * 5, 16, 2, 1, fanouts=[2]
    )
    with pytest.warns(UserWarning, match="'active' in .* repeats the labels"):
        report = gnn.fit(model, task, epochs=15, split=(0.4, 0.2, 0.4), **QUIET)
    assert report.test["roc_auc"] < 0.65


def papers(count=300):
    """A paper's class is its authors', who have no features."""
    data, y = HeteroData(), torch.arange(count) % 3
    data["paper"].update({"x": torch.randn(count, 5), "y": y, "year": torch.arange(count)})
    data["author"].num_nodes = 30
    authors = 3 * torch.randint(10, (2 * count,)) + y.repeat(2)
    data["paper", "by", "author"].edge_index = torch.stack([torch.arange(count).repeat(2), authors])
    data["paper", "by", "author"].order = torch.arange(2 * count)
    return data


def test_to_and_from_hetero_data():
    data = papers()
    again = TypedData.from_pyg(data).to_pyg()
    assert again.metadata() == data.metadata()
    for key in (*data.node_types, *data.edge_types):
        assert_close(again[key].to_dict(), data[key].to_dict())


@pytest.mark.parametrize("fanouts", [None, [5, 5]])
def test_the_default_follows_one_way_edges_to_kinds_without_features(fanouts, tmp_path):
    data = papers()
    model = gnn.models.for_data(data)
    report = gnn.fit(model, data, fanouts=fanouts, epochs=30, lr=0.02, **QUIET)
    assert report.test["accuracy"] > 0.9
    gnn.save(model, tmp_path / "m.safetensors")
    expected = gnn.predict(model, data)
    del data["paper"].y
    assert_close(gnn.predict(gnn.load(tmp_path / "m.safetensors"), data), expected)
    assert gnn.embed(model, data).shape == (300, 64)


@pytest.mark.parametrize("fanouts", [None, [-1, -1]])
def test_a_model_of_pygs_is_fitted(fanouts):
    data = papers()
    data["author"].x = torch.eye(30)
    data["author", "wrote", "paper"].edge_index = data["by"].edge_index.flip(0)
    model = pyg.to_hetero(pyg.models.GraphSAGE((-1, -1), 16, 2, 3), data.metadata())
    assert gnn.fit(model, data, fanouts=fanouts, epochs=30, lr=0.02, **QUIET).test["accuracy"] > 0.9
    expected = model(data.x_dict, data.edge_index_dict)["paper"].softmax(1)
    assert_close(gnn.predict(model, data), expected.detach())
