"""Fitting and predicting, on tasks that are made up so that their answers are known."""

import copy
import csv
import sys
from dataclasses import replace

import pytest
import sklearn.metrics
import torch
import torch_geometric.nn as pyg
from helpers import labelled_graph, labelled_molecules
from tables import uncalibrated
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.datasets import KarateClub

import graphnn as gnn
from graphnn.training import planning, prediction
from graphnn.training.loop import Training


def fitted(data, model=None, ensemble=1, **options):
    model = model or gnn.models.for_data(data, ensemble=ensemble)
    return model, gnn.fit(model, data, progress=False, **options)


@pytest.fixture(scope="module")
def chemistry():
    mols = labelled_molecules()
    return mols, *fitted(mols, epochs=40, batch_size=32)


def test_measurements_and_flags_with_missing_labels(chemistry):
    mols, model, report = chemistry
    rows = report.split[2]
    y, predicted = mols.y[rows], gnn.predict(model, [mols.smiles[row] for row in rows])
    is_known = ~y[:, 1].isnan()
    assert report.test["rmse"] == pytest.approx(
        float((predicted - y)[:, 0].square().mean().sqrt()), rel=1e-3
    )
    assert report.test["rmse"] < mols.y[:, 0].std() / 3
    assert (
        report.test["roc_auc"]
        == sklearn.metrics.roc_auc_score(y[is_known, 1], predicted[is_known, 1])
        > 0.9
    )
    assert model.fitted_task.mean[0] == pytest.approx(float(mols.y[report.split[0], 0].mean()))


def test_one_row_per_input(chemistry, monkeypatch):
    model = chemistry[1]
    whole = gnn.predict(model, ["C", "O", "[Na+].[Cl-]", "CCO"])
    monkeypatch.setattr(prediction, "CHUNK_ROWS", 2)
    with pytest.warns(UserWarning, match=r"'not a molecule' \(row 3\)"):
        found = gnn.predict(model, iter(["C", "O", "[Na+].[Cl-]", "not a molecule", "CCO"]))
    assert whole.isfinite().all()
    assert found[3].isnan().all()
    assert_close(found[[0, 1, 2, 4]], whole)
    assert_close(gnn.predict(model, "CCO"), whole[3:])
    assert gnn.predict(model, []).shape == (0, 2)
    with pytest.warns(UserWarning, match="not valid"):
        assert gnn.predict(model, ["?"]).isnan().all()


def test_file_to_file(chemistry, tmp_path, monkeypatch):
    monkeypatch.setattr("graphnn.data.readers.molecule_files.CHUNK_ROWS", 2)
    model, source, target = chemistry[1], tmp_path / "in.csv", tmp_path / "out.csv"
    source.write_text("name;SMILES;=n\n=1+1;CCO;-1,5\n007;bad;\n\n-a;CCN;+2\n")
    with pytest.warns(UserWarning, match="line 3"):
        assert gnn.write_predictions(model, str(source), target) == 3
    header, *rows = csv.reader(target.open())
    assert header == [
        "name",
        "SMILES",
        "'=n",
        "predicted_size",
        "predicted_has_nitrogen",
        "is_has_nitrogen",
    ]
    assert [row[:3] for row in rows] == [
        ["'=1+1", "CCO", "-1,5"],
        ["007", "bad", ""],
        ["'-a", "CCN", "+2"],
    ]
    assert rows[1][3:] == ["", "", ""]
    assert_close(torch.tensor([*map(float, rows[2][3:5])]), gnn.predict(model, "CCN")[0])
    with pytest.warns(UserWarning), pytest.raises(ValueError, match="is the input file"):
        gnn.write_predictions(model, source, source)
    assert source.read_text().startswith("name;SMILES")
    source.write_text("smiles\n")
    assert gnn.predict(model, source).shape == (0, 2)
    with pytest.raises(FileNotFoundError):
        gnn.predict(model, "absent.csv")


def test_an_ensemble_has_a_spread(chemistry):
    mols = chemistry[0]
    model, report = fitted(mols, ensemble=3, epochs=2)
    for member in model.members:
        member.fitted_task = model.fitted_task
    each = torch.stack([uncalibrated(member, mols) for member in model.members])
    assert_close(uncalibrated(model, mols, spread=True), (each.mean(0), each.std(0)))
    assert len(report.histories) == 6
    assert each.std(0).min() > 0


@pytest.mark.parametrize("links", ["alike", "opposite", "random"])
def test_the_default_for_nodes_is_never_clearly_worse_than_an_mlp(links):
    data = labelled_graph(links)
    raw = replace(data, x=data.x * torch.tensor([1e3, 1e-3, 1, 1]) + 5e1)
    ours = fitted(raw, epochs=100)[1].test["accuracy"]
    mlp = fitted(data, gnn.models.MLP([4, 64, 2]), epochs=100)[1].test["accuracy"]
    assert ours > mlp + (-0.03 if links == "random" else 0.1)


def test_a_measurement_among_many_flags_is_still_learned():
    data = labelled_graph("random")
    year = 2000 + 5 * data.y[:, None] + torch.randn(1000, 1)
    x = torch.cat([year, torch.eye(200)[torch.randint(200, (1000,))]], dim=1)
    assert fitted(replace(data, x=x), epochs=30)[1].test["accuracy"] > 0.93


def test_nodes_without_features_are_known_by_id(tmp_path):
    data = replace(labelled_graph("alike"), x=None, class_names=["=a", "b"])
    model, report = fitted(data, epochs=50)
    assert report.test["accuracy"] > 0.85
    order = torch.randperm(data.graph.num_nodes)
    renumbered = gnn.data.GraphData(
        gnn.Graph(order.argsort()[data.graph.edge_index]), node_ids=order.tolist()
    )
    assert_close(gnn.predict(model, renumbered), gnn.predict(model, data)[order])
    gnn.write_predictions(model, data, tmp_path / "a.tsv")
    header, first, *_ = csv.reader((tmp_path / "a.tsv").open(), delimiter="\t")
    assert header == ["id", "predicted_y", "probability_=a", "probability_b", "is_b"]
    assert first[1] in ("'=a", "b")
    with pytest.raises(ValueError, match="'x' is new"):
        gnn.predict(model, gnn.data.GraphData(gnn.Graph([], 1), node_ids=["x"]))


def test_features_are_matched_by_name():
    data = replace(labelled_graph("alike"), feature_names=["a", "b", "c=x", "c=y"])
    data.x[:, 3] = 0
    model, _ = fitted(data, epochs=3)
    other = replace(data, x=data.x[:, [2, 1, 0]], feature_names=["c=x", "B", "a"])
    assert torch.equal(gnn.predict(model, other), gnn.predict(model, data))
    with pytest.raises(ValueError, match="needs the feature 'a'"):
        gnn.predict(model, replace(other, feature_names=["c=x", "b", "z"]))


def test_the_best_epoch_is_restored_and_test_labels_are_never_used():
    data = labelled_graph("random")
    data = replace(data, y=data.x[:, 0] + 3 * torch.randn(len(data.y)))
    model, report = fitted(data, gnn.models.MLP([4, 256, 256, 1]), patience=10)
    history, scale = report.history, model.fitted_task.scale[0]
    assert len(history.val_loss) == history.best_epoch + 11 < 500
    assert (report.val["rmse"] / scale) ** 2 == pytest.approx(min(history.val_loss), rel=1e-4)
    data.y[report.split[2]] += 100
    torch.manual_seed(5)
    one, two = gnn.models.MLP([4, 8, 1]), gnn.models.MLP([4, 8, 1])
    two.load_state_dict(one.state_dict())
    fitted(data, one, epochs=5)
    data.y[report.split[2]] = 0
    fitted(data, two, epochs=5)
    assert torch.equal(gnn.predict(one, data), gnn.predict(two, data))


def test_a_full_batch_follows_torchs_adam():
    data, ours = labelled_graph("alike"), gnn.models.GCN(4, 8, 2, 2)
    theirs, report = copy.deepcopy(ours), fitted(data, ours, epochs=40)[1]
    optimizer, rows = (
        torch.optim.Adam(theirs.parameters(), 0.01, weight_decay=5e-4),
        report.split[0],
    )
    for _ in range(report.history.best_epoch + 1):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(theirs(data.x, data.graph)[rows], data.y[rows]).backward()
        optimizer.step()
    assert report.history.best_epoch > 2
    assert_close(ours.state_dict(), theirs.state_dict())


class WithPyg(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = pyg.GraphConv(-1, 2)

    def forward(self, data):
        return pyg.global_mean_pool(self.conv(data.x, data.edge_index), data.batch)


@pytest.mark.parametrize(
    "build",
    [
        lambda: None,
        WithPyg,
        lambda: gnn.models.GIN(1, 16, 2, 1, norm="batch_norm"),
        lambda: pyg.GIN(1, 16, 2, 2),
    ],
)
def test_any_model_on_pyg_graphs(build):
    """A cycle is of class 1, and the same nodes without edges of class 0."""
    graphs = [
        Data(
            edge_index=torch.stack([torch.arange(n), torch.arange(n).roll(1)])[:, : n * y],
            y=y,
            num_nodes=n,
        )
        for n in range(3, 33)
        for y in (0, 1)
    ]
    model, report = fitted(graphs, build(), epochs=40, lr=0.03)
    assert report.test["accuracy"] == 1
    assert gnn.predict(model, graphs[:4]).argmax(1).tolist() == [0, 1, 0, 1]


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_annotations_may_name_what_only_type_checkers_import():
    class Annotated(torch.nn.Linear):
        def forward(self, x: Features):  # noqa: F821
            return super().forward(x)

    data = labelled_graph("random")
    model, _ = fitted(data, Annotated(data.x.shape[1], 2), epochs=1)
    assert gnn.predict(model, data).shape == (len(data.x), 2)


def test_integer_features_reach_an_embedding():
    data = labelled_graph("random")
    model = torch.nn.Sequential(torch.nn.Embedding(2, 2), torch.nn.Flatten())
    assert fitted(replace(data, x=data.y), model, lr=0.1, epochs=50)[1].test["accuracy"] == 1


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("fanouts", [(), (5, 5)])
def test_fit_with_triton(fanouts, tmp_path):
    data = labelled_graph("alike")
    model, report = fitted(data, gnn.models.for_data(data).cuda(), epochs=30, fanouts=fanouts)
    assert report.test["accuracy"] > 0.88
    gnn.save(model, tmp_path / "a")
    on_cpu = gnn.predict(gnn.load(tmp_path / "a"), data)
    assert_close(gnn.predict(model, data), on_cpu, rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", ["GCNII", "APPNP", "GAT"])
def test_a_pyg_data_set_with_only_a_training_mask(name):
    club = KarateClub()[0]
    club.train_mask = torch.arange(34) % 3 > 0
    model, report = fitted([club], getattr(gnn.models, name)(34, 32, 2, 4), epochs=60)
    assert report.test == {}
    assert (gnn.predict(model, club).argmax(1) == club.y)[club.train_mask].float().mean() > 0.6


@pytest.mark.parametrize("name", ["default", "GCN", "weighted GCN", "APPNP"])
def test_a_large_graph_is_sampled(name, monkeypatch, capsys):
    data = labelled_graph("alike")
    data.edge_weight = torch.rand(data.graph.num_edges) + 1 if "weighted" in name else None
    model = None if name == "default" else getattr(gnn.models, name.split()[-1])(4, 16, 2, 2)
    with monkeypatch.context() as patch:
        patch.setattr(planning, "total_memory", lambda device: 0)
        model, report = fitted(data, model, epochs=8, batch_size=128)
        sampled = gnn.predict(model, data)
    assert f"sampled neighbourhoods, with fanouts {report.fanouts}" in capsys.readouterr().err
    assert report.test["accuracy"] > 0.88
    assert_close(sampled, gnn.predict(model, data))


@pytest.mark.parametrize("kind", ["molecules", "nodes", "samples"])
@pytest.mark.parametrize("stop", [2, 5])
def test_resuming_gives_the_same_bits(chemistry, tmp_path, monkeypatch, kind, stop):
    data = chemistry[0] if kind == "molecules" else labelled_graph("alike")
    options = {"epochs": 3, "ensemble": 2, "fanouts": [3, 3] if kind == "samples" else None}
    state = torch.get_rng_state()
    straight, expected = fitted(data, **options)
    assert torch.equal(state, torch.get_rng_state())
    calls, validate = iter(range(1, 99)), Training._validate
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("graphnn.training.checkpoints._WORK_PER_WRITE", 0)
        patch.setattr(
            Training, "_validate", lambda self: 1 / (next(calls) - stop) and validate(self)
        )
        fitted(data, checkpoint=tmp_path / "run", **options)
    resumed, report = fitted(data, checkpoint=tmp_path / "run", **options)
    assert_close(resumed.state_dict(), straight.state_dict(), rtol=0, atol=0)
    assert report.histories == expected.histories
    with pytest.raises(ValueError, match="another model, data or settings"):
        fitted(data, checkpoint=tmp_path / "run", seed=1, **options)


@pytest.mark.parametrize("lr", [1e4, 1e30])
def test_a_diverging_loss_is_an_error(chemistry, lr):
    model = gnn.models.for_data(chemistry[0])
    with pytest.raises(FloatingPointError, match=r"diverged.*Lower lr"):
        fitted(chemistry[0], model, lr=lr)
    assert all(weight.abs().max() < 10 for weight in model.parameters())


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"y": None}, {}, "no labels"),
        ({"y": torch.zeros(1000).long()}, {}, "two classes"),
        ({"y": torch.arange(1000) + 1000}, {}, "give measurements as floats"),
        ({"y": torch.arange(1000) % 3}, {}, "needs 3 output"),
        ({"x": torch.ones(1000, 4).fill_diagonal_(torch.nan)}, {}, r"x\[0, 0\] is nan"),
        ({}, {"split": ([0, 1], [1, 2], [3])}, "row 1 is both in training and in validation"),
        ({}, {"split": "scaffold"}, "is not one of"),
        ({}, {"epochs": 0}, "epochs must be"),
    ],
)
def test_bad_data(change, options, message):
    with pytest.raises(ValueError, match=message):
        fitted(replace(labelled_graph("alike"), **change), gnn.models.GCN(4, 4, 2, 2), **options)
