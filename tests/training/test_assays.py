"""A chemist's job: conditions, bounds, splits, folds, explanations and fine-tuning."""

import numpy
import pandas
import pytest
import torch
from helpers import labelled_graph, labelled_molecules
from matplotlib import pyplot
from torch.testing import assert_close

import graphnn as gnn
from graphnn.data import read_molecules

pytest.importorskip("rdkit")


def assay():
    """An amine's value rises with pH, an alcohol's does not, and DMSO adds 2 to both."""
    draw, rows = numpy.random.default_rng(0), []
    for size in range(1, 31):
        for end in ("N", "O", "(C)N", "(C)O"):
            for _ in range(2):
                ph, solvent = draw.uniform(3, 9), draw.choice(["water", "DMSO"])
                y = 1 + (ph - 3) * ("N" in end) + 2 * (solvent == "DMSO")
                rows.append(("C" * size + end, ph, solvent, f"2020-01-{size:02}", size % 15, y))
    return pandas.DataFrame(rows, columns=["smiles", "pH", "solvent", "date", "series", "y"])


def fitted(mols, **options):
    model = gnn.models.for_data(mols)
    return model, gnn.fit(model, mols, progress=False, **{"epochs": 1} | options)


@pytest.fixture(scope="module")
def with_conditions():
    mols = read_molecules(assay(), targets="y", features=["pH", "solvent"])
    return mols, *fitted(mols, epochs=40)


def test_conditions_go_through_training_saving_and_prediction(with_conditions, tmp_path):
    mols, model, report = with_conditions
    assert report.test["rmse"] < 0.5
    assert not {mols.smiles[row] for row in report.split[0]} & {*mols[report.split[2]].smiles}
    gnn.save(model, tmp_path / "a")
    (tmp_path / "new.csv").write_text("Solvent;PH;SMILES\ndmso;8,0;CCCCN.Cl\nwater;4,0;CCCCN\n")
    loaded = gnn.load(tmp_path / "a")
    assert_close(
        gnn.predict(loaded, tmp_path / "new.csv"), torch.tensor([[8.0], [2]]), atol=0.7, rtol=0
    )
    assert_close(gnn.predict(loaded, assay()[100:103]), gnn.predict(model, mols)[100:103])
    with pytest.raises(ValueError, match="also needs 'pH', 'solvent'"):
        gnn.predict(loaded, ["CCO"])
    with pytest.raises(ValueError, match="no columns named 'solvent'"):
        gnn.predict(loaded, assay().drop(columns="solvent"))


@pytest.mark.parametrize("spelling", ["in the cell", "in a column", "negated"])
def test_a_bound_is_respected(spelling):
    """Half of the amines are at exactly 9, and the others are only known to be above 3."""
    table = assay().assign(y=lambda t: numpy.where(t.smiles.str.contains("N"), 9.0, 1.5))
    is_bound = (table.y == 9) & (table.solvent == "DMSO")
    if spelling == "in a column":
        table = table.assign(
            relation=numpy.where(is_bound, "'>'", "'='"), y=table.y.mask(is_bound, 3)
        )
        table = table[["smiles", "relation", "y"]]
    else:
        table["y"] = table.y.astype(object).mask(is_bound, "> 3")
    mols, sign = read_molecules(table, targets="y"), -1 if spelling == "negated" else 1
    mols.y = sign * mols.y
    model, report = fitted(mols, epochs=15)
    assert sign * gnn.predict(model, ["CCCCCN"]).item() == pytest.approx(9, abs=0.7)
    assert (report.test["bounds_met"], report.test["rmse"] < 0.7) == (1, True)


def test_bounds_do_not_follow_unrelated_labels():
    mols = gnn.data.Molecules(["C" * n for n in range(1, 31)], [">5", *range(1, 30)])
    mols.y = torch.randn(30)
    with pytest.raises(ValueError, match="bounds = None"):
        fitted(mols)


@pytest.mark.filterwarnings("ignore:.*repeat a molecule")
def test_splits_by_time_and_by_group():
    table = assay()
    mols = read_molecules(table, targets="y")
    dates = [table.date[rows.numpy()] for rows in fitted(mols, time="date")[1].split]
    assert dates[0].max() < dates[1].min() and dates[1].max() < dates[2].min()
    parts = fitted(mols, groups="series", split=(0.6, 0.2, 0.2))[1].split
    series = [set(table.series[rows.numpy()]) for rows in parts]
    assert sum(map(len, series)) == len(set.union(*series)) == 15
    with pytest.warns(UserWarning, match="repeat one of an earlier part"):
        train, _, test = fitted(mols, time=numpy.arange(240) % 239)[1].split
    assert not set(mols[train].smiles) & set(mols[test].smiles)


def test_nodes_split_by_a_column():
    nodes = pandas.DataFrame({"id": range(60), "year": range(2060, 2000, -1), "y": [*"ab"] * 30})
    nodes["site"] = [f"s{n % 20}" for n in range(60)]
    data = gnn.data.read_graph(
        pandas.DataFrame({"source": [0], "target": [1]}), nodes, "y", features=["year"]
    )
    assert fitted(data, time="year")[1].split[2].tolist() == [*range(6)]
    assert len(set(nodes.site[fitted(data, groups="site")[1].split[2].numpy()])) == 2


@pytest.mark.parametrize("way", [{}, {"groups": "series"}, {"time": "date"}])
@pytest.mark.filterwarnings("ignore:.*repeat a molecule")
def test_cross_validation(way):
    table = assay()
    mols = read_molecules(table, targets="y")
    model = gnn.models.GraphNetwork(mols.num_features, 8, 1)
    found = gnn.cross_validate(model, mols, 3, epochs=1, progress=False, **way)
    tested = torch.cat([report.split[2] for report in found.reports])
    assert len(tested.unique()) == len(tested) == (~found.predicted.isnan()).sum()
    assert len(tested) == 240 or way  # which may part the repeats of a molecule
    for report in found.reports:
        train, val, test = (table.iloc[rows.numpy()] for rows in report.split)
        column = way.get("groups", "smiles")
        assert not set(test[column]) & {*train[column], *val[column]}
        assert "time" not in way or max(train.date.max(), val.date.max()) < test.date.min()
        errors = found.predicted[report.split[2], 0] - mols.y[report.split[2], 0]
        assert report.test["mae"] == pytest.approx(errors.abs().mean().item(), rel=1e-4)
    assert found.test["mae"] == pytest.approx(numpy.mean([r.test["mae"] for r in found.reports]))
    assert not hasattr(model, "fitted_task")


def test_an_embedding_is_what_the_last_layer_takes(with_conditions):
    mols, model, _ = with_conditions
    batch = mols.batch([3, 50])
    expected = model.best(batch.x, batch.graph, batch.edge_attr)
    assert_close(model.best.head[-1](gnn.embed(model, mols[[3, 50]])), expected)
    with pytest.warns(UserWarning, match="not valid"):
        found = gnn.embed(model, assay()[:2].assign(smiles=["?", "CO"]))
    assert found.isnan().all(1).tolist() == [True, False]


def test_attributions_add_up_and_find_the_cause():
    table = assay().assign(y=lambda t: 5.0 * t.smiles.str.contains("N") + 1)
    mols = read_molecules(table, targets="y")
    model = gnn.models.GraphNetwork(mols.num_features, 32, 2)
    gnn.fit(model, mols, epochs=30, progress=False)
    (found,) = gnn.attribute(model, ["CCCCCCN.Cl"])
    assert (found.smiles, int(found.nodes.argmax())) == ("CCCCCCN", 6)
    one, scale = gnn.data.Molecules([found.smiles]).batch([0]), model.fitted_task.scale[0]
    whole, alone = (scale * model(one.x, graph).item() for graph in (one.graph, gnn.Graph([], 7)))
    assert found.edges.sum() == pytest.approx(whole - alone, abs=0.1)
    assert found.bonds.sum() == pytest.approx(found.edges.sum().item(), abs=1e-5)
    assert not any(getattr(part, "explain", None) for part in model.modules())
    pyplot.close(gnn.draw(found).figure)


def test_one_nodes_attribution_stays_within_reach():
    data, model = labelled_graph("alike", 200), gnn.models.GraphSAGE(4, 8, 1, 2)
    gnn.fit(model, data, epochs=10, progress=False)
    found, (sources, targets) = gnn.attribute(model, data, 1, node=7), data.graph.edge_index
    assert torch.equal(found.edges != 0, targets == 7)
    assert set(found.nodes.nonzero().flatten().tolist()) == {7, *sources[targets == 7].tolist()}
    change = model(data.x, data.graph)[7] - model(0 * data.x, data.graph)[7]
    assert_close(found.nodes.sum(), change.diff()[0])
    assert gnn.embed(model, data).shape == (200, 4)
    pyplot.close(gnn.draw(found).figure)


def test_fine_tuning_on_other_targets(with_conditions, tmp_path):
    _, model, earlier = with_conditions
    gnn.save(model, tmp_path / "a")
    table = assay().assign(kind=lambda t: pandas.cut(t.y, 3, labels=["low", "mid", "high"]))
    mols = read_molecules(table, targets="kind")
    tuned, report = gnn.fine_tune(tmp_path / "a", mols, epochs=1, lr=1e-9, progress=False)
    assert_close(gnn.embed(tuned, mols), gnn.embed(model, mols), atol=1e-4, rtol=0)
    assert torch.equal(report.split[2], earlier.split[2])
    tuned, report = gnn.fine_tune(model, mols, epochs=25, progress=False)
    assert report.test["accuracy"] > 0.8
    gnn.save(tuned, tmp_path / "b")
    assert torch.equal(gnn.predict(gnn.load(tmp_path / "b"), table), gnn.predict(tuned, table))
    assert model.fitted_task.target_names == ["y"]


@pytest.mark.parametrize("target", ["pH", "acidity"])
def test_a_feature_cannot_become_the_target(with_conditions, target):
    mols = read_molecules(assay().assign(acidity=lambda t: 14 - t.pH), targets=target)
    with pytest.raises(ValueError, match="'pH' as a feature"):
        gnn.fine_tune(with_conditions[1], mols)


@pytest.mark.parametrize(
    ("header", "cells", "found"),
    [
        ("y,MW,relation", "{y},{y}1,{sign}", "may or may not"),
        ("MW,relation,y", "{y}1,{sign},{y}", "may or may not"),
        ("relation,name,y", "{sign},a,{y}", [1, 0]),
        ("y,MW,y Modifier", "{y},{y}1,{sign}", [1, 0]),
        ("y,MW,MW relation", "{y},{y}1,{sign}", None),
        ("y,MW,units", "{y},{y}1,{unit}", "may or may not"),
        ("y,units", "{y},{unit}", "in one unit"),
    ],
)
def test_whose_relation_or_unit_a_column_is(header, cells, found, tmp_path):
    rows = [cells.format(y=2.5, sign=">", unit="nM"), cells.format(y=3.5, sign="=", unit="uM")]
    (tmp_path / "a.csv").write_text(f"smiles,{header}\nCO,{rows[0]}\nCN,{rows[1]}\n")
    if isinstance(found, str):
        with pytest.raises(ValueError, match=found):
            read_molecules(tmp_path / "a.csv", targets="y")
    else:
        bounds = read_molecules(tmp_path / "a.csv", targets="y").bounds
        assert (bounds and bounds.sides.flatten().tolist()) == found


def test_units_in_columns_of_their_own_are_remembered():
    table = assay().rename(columns={"pH": "dose"}).assign(y_units="uM", dose_unit="mg")
    model, _ = fitted(read_molecules(table, targets="y", features="dose"))
    with pytest.raises(ValueError, match="'dose' is in 'g'"):
        gnn.predict(model, table.assign(dose_unit="g"))
    with pytest.raises(ValueError, match="'y' is in 'nM'"):
        gnn.fit(model, read_molecules(table.assign(y_units="nM"), targets="y"))


def test_a_series_of_times_goes_by_its_index():
    table = assay().sample(frac=1, random_state=0)
    _, report = fitted(read_molecules(table, targets="y"), time=table.date.sort_index())
    assert table.date.iloc[report.split[2].numpy()].min() >= "2020-01-28"


def test_a_forest_gives_scikit_learns_answers(tmp_path):
    from sklearn.ensemble import RandomForestRegressor

    x, y = torch.randn(300, 9), (torch.rand(300, 1) < 0.3).double()
    forest = gnn.models.DescriptorForest(1, 7, 32)
    forest.grow(x[:200], y[:200], torch.tensor([0]), seed=5)
    theirs = RandomForestRegressor(7, max_features="sqrt", max_leaf_nodes=32, random_state=5)
    expected = theirs.fit(x[:200].numpy(), y[:200, 0].numpy()).predict(x[200:].numpy())
    gnn.save(forest, tmp_path / "m.safetensors")
    found = gnn.load(tmp_path / "m.safetensors")(x[200:])
    torch.testing.assert_close(found[:, 0], torch.tensor(expected).float())


@pytest.mark.parametrize("classes", [True, False])
def test_a_yes_or_no_also_gets_a_forest(classes):
    smiles = labelled_molecules().smiles
    mols = gnn.data.Molecules(smiles, [int("N" in each) for each in smiles], classes=classes)
    model = gnn.models.for_data(mols)
    report = gnn.fit(model, mols, epochs=1, progress=False)
    assert report.chosen["a forest on descriptors"] > 0.5 and report.test["roc_auc"] == 1
    sizes = gnn.data.Molecules(smiles, [float(len(each)) for each in smiles])
    assert gnn.fine_tune(model, sizes, epochs=1, progress=False)[1].test["r2"] > 0.9
