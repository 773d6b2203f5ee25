"""No score comes from a row that the model has learned from, and checkpoints know their run."""

import copy
from dataclasses import replace

import numpy
import pandas
import pytest
import torch
from helpers import labelled_graph, labelled_molecules
from hypothesis import given, settings
from hypothesis import strategies as st
from tables import customers, fitted, ring, uncalibrated
from torch.nn import functional
from torch.testing import assert_close
from torch_geometric import transforms
from torch_geometric.data import Data

import graphnn as gnn
from graphnn.data import Molecules, read_graph
from graphnn.training.loop import Training

pytestmark = pytest.mark.filterwarnings("ignore:.*(not features|empty cells)")


def shuffled(data, seed):
    order = torch.randperm(len(data.y), generator=torch.Generator().manual_seed(seed))
    if isinstance(data, gnn.data.GraphSet):
        return data[order], order
    graph = gnn.Graph(order.argsort()[data.graph.edge_index], len(order))
    ids = data.node_ids and [data.node_ids[at] for at in order]
    return replace(data, graph=graph, x=data.x[order], y=data.y[order], node_ids=ids), order


MAKERS = {
    "ids": lambda: read_graph(*customers(), "label"),
    "no ids": lambda: labelled_graph("alike", 200),
    "molecules": labelled_molecules,
}


@pytest.mark.parametrize("kind", MAKERS)
def test_rows_stay_in_their_part(tmp_path, kind):
    data = MAKERS[kind]()
    model, first = fitted(data, epochs=1)
    for seed in (1, 2):
        gnn.save(model, tmp_path / "a")
        other, order = shuffled(data, seed)
        model, report = fitted(other, gnn.load(tmp_path / "a"), epochs=1, seed=seed)
        assert_close([order[rows].sort().values for rows in report.split], [*first.split])


@pytest.mark.parametrize("added", [1, 60])
@pytest.mark.parametrize("features", [None, []])
@pytest.mark.filterwarnings("ignore:.*knows nodes by id")
def test_new_rows_are_split_afresh(added, features):
    old, new = customers(), customers(added, 1)
    model, first = fitted(read_graph(*old, "label", features=features), epochs=1)
    tables = (pandas.concat(parts) for parts in zip(new, old, strict=True))
    _, report = fitted(read_graph(*tables, "label", features=features), model, epochs=1)
    assert_close([rows[rows >= added] - added for rows in report.split], [*first.split])
    assert (report.split[2] < added).sum() == added // 10


def test_other_spellings_and_scaffolds_are_known_too():
    rings = [f"C1{'C' * size}1" for size in range(2, 32)]
    y = torch.randn(90)
    model, first = fitted(Molecules([end + r for r in rings for end in "NOS"], y), epochs=1)
    respelled = Molecules([r + end for r in rings for end in "NOS"], y)
    _, report = fitted(respelled, copy.deepcopy(model), epochs=1, seed=1)
    assert not torch.isin(report.split[2], first.split[0]).any()
    with pytest.warns(UserWarning, match="no test score"):
        _, report = fitted(respelled, model, epochs=1, split="scaffold")
    assert report.test == {}


def test_salts_go_with_their_parents():
    mols = labelled_molecules()
    model, first = fitted(mols, epochs=1)
    _, report = fitted(Molecules([f"{s}.Cl" for s in mols.smiles], mols.y), model, epochs=1, seed=1)
    assert_close(report.split, first.split)
    assert_close(*gnn.predict(model, ["CCN", "CCN.Cl"]))
    parts = Molecules(mols.smiles + [f"{s}.Cl" for s in mols.smiles]).random_split()
    assert sum(len((rows % len(mols)).unique()) for rows in parts) == len(mols)


def test_copies_and_transforms_of_graphs_stay_in_one_part():
    graphs = [
        Data(torch.randn(4, 2), torch.randint(4, (2, 5)), y=torch.randn(1)) for _ in range(60)
    ]
    model, first = fitted(graphs * 2, epochs=1)
    assert sum(len((rows % 60).unique()) for rows in first.split) == 60
    change = transforms.Compose([transforms.ToUndirected(), transforms.AddSelfLoops()])
    _, report = fitted([*map(change, graphs)], model, epochs=1, seed=1)
    assert torch.isin(report.split[2], first.split[2]).all()


@pytest.mark.parametrize(
    "fields", [("train_idx", "valid_idx", "test_idx"), ("train_mask", "valid_mask", "test_mask")]
)
def test_pygs_other_names_for_a_split(fields):
    data, parts = labelled_graph("alike", 200).to_pyg(), torch.arange(200).tensor_split(3)
    for name, rows in zip(fields, parts, strict=True):
        data[name] = rows if "idx" in name else torch.isin(torch.arange(200), rows).long()
    assert_close(fitted(data, epochs=1)[1].split, parts)


@pytest.mark.parametrize("y", [torch.tensor([1, -1] * 100), torch.tensor([1, torch.nan] * 100)])
def test_one_answer_alone_is_refused(y):
    with pytest.raises(ValueError, match="every label is 1"):
        fitted(replace(labelled_graph("alike", 200), y=y))


def test_a_given_split_loses_the_rows_that_were_learned():
    data, rows = labelled_graph("alike", 200), torch.arange(200)
    model, _ = fitted(data, split=(rows[:100], rows[100:150], rows[150:]), epochs=1)
    with pytest.warns(UserWarning, match="held-out row.* left out"):
        _, report = fitted(
            data,
            gnn.models.Ensemble([model]),
            split=(rows[:50], rows[50:120], rows[120:]),
            epochs=1,
        )
    assert_close(report.split, (rows[:50], rows[100:120], rows[150:]))


@settings(max_examples=4)
@given(st.integers(0, 10**6), st.sampled_from(["label", "index", "noise0"]))
def test_random_labels_score_at_chance(seed, sorted_by):
    random, count = numpy.random.default_rng(seed), 900
    nodes = pandas.DataFrame(random.normal(size=(count, 12))).add_prefix("noise")
    nodes = nodes.assign(
        id=random.permutation(count), label=numpy.sort(random.choice([*"abc"], count))
    )
    nodes = nodes.reset_index().assign(label_code=nodes["label"].map(ord)).sort_values(sorted_by)
    data = read_graph(ring(count), nodes, "label")
    model = gnn.models.for_data(data)
    for again in range(4):
        _, report = fitted(data, model, epochs=40, seed=again)
        assert report.test["accuracy"] < 1 / 3 + 3.5 * (2 / 9 / len(report.split[2])) ** 0.5


@pytest.mark.parametrize("form", ["unnamed", "other name", "other order", "one of two"])
@pytest.mark.filterwarnings("ignore:.*no test score")
def test_fitting_again_keeps_the_scale(form):
    mols = labelled_molecules()
    model, _ = fitted(mols, epochs=2)
    before, large = uncalibrated(model, mols), mols[mols.y[:, 0] > 1014]
    table = pandas.DataFrame(large.y.numpy(), columns=mols.target_names)
    y = {
        "unnamed": large.y,
        "other name": table.rename(columns={"size": "atoms"}),
        "other order": table[["has_nitrogen", "size"]],
        "one of two": table["size"].astype(int),
    }[form]
    fitted(Molecules(large.smiles, y), model, epochs=1, lr=1e-12)
    assert_close(uncalibrated(model, mols), before)


def test_another_quantity_gets_its_own_scale():
    data = labelled_graph("alike", 200)
    model, _ = fitted(replace(data, y=data.x[:, 0], target_names=["a"]), epochs=1)
    _, report = fitted(
        replace(data, y=5000 + 300 * data.x[:, 0], target_names=["b"]), model, epochs=60
    )
    assert report.test["r2"] > 0.9


@pytest.mark.parametrize("kept", [["b", "c"], ["c"], ["a", "c"]])
def test_fitting_again_keeps_the_classes(kept):
    edges, nodes = customers()
    nodes["label"] = numpy.resize([*"abc"], len(nodes))
    data = read_graph(edges, nodes, "label")
    model, _ = fitted(data, gnn.models.GCN(data.num_features, 8, 2, 3), lr=1e-6, epochs=1)
    part = read_graph(
        edges, nodes.assign(label=nodes["label"].where(nodes["label"].isin(kept))), "label"
    )
    fitted(part, model, lr=1e-4, epochs=30)
    assert model.fitted_task.class_names == [*"abc"]
    assert "abc"[gnn.predict(model, data).mean(0).argmax()] in kept
    with pytest.raises(ValueError, match="has learned the classes 'a', 'b', 'c'"):
        fitted(read_graph(edges, nodes.assign(label=nodes.index % 3), "label"), model)
    with (
        pytest.warns(UserWarning, match="'d' is a new class"),
        pytest.raises(ValueError, match="needs 4 output"),
    ):
        fitted(read_graph(edges, nodes.replace({"label": {"a": "d"}}), "label"), model)


class Small(torch.nn.Module):
    def __init__(self, seed=0, activation=functional.relu, dropout=0.5):
        super().__init__()
        torch.manual_seed(seed)
        self.first, self.last = torch.nn.Linear(4, 8), torch.nn.Linear(8, 2)
        self.activation, self.dropout = activation, dropout

    def forward(self, x):
        return self.last(
            functional.dropout(self.activation(self.first(x)), self.dropout, self.training)
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"activation": torch.tanh}, "another model"),
        ({"activation": functional.leaky_relu}, "another model"),
        ({"activation": functional.relu6}, "whose code differs in 'relu', 'relu6'"),
        ({"dropout": 0.2}, "another model"),
        ({"seed": 1}, "other initial weights. Pass resume=True"),
    ],
)
def test_a_checkpoint_knows_its_model(tmp_path, change, message):
    data, options = labelled_graph("alike", 200), {"checkpoint": tmp_path / "a", "epochs": 3}
    trained, _ = fitted(data, Small(), **options)
    other = Small(**change)
    with pytest.raises(ValueError, match=message):
        fitted(data, other, **options)
    assert_close(other.state_dict(), Small(**change).state_dict(), rtol=0, atol=0)
    assert not hasattr(other, "fitted_task")
    resumed, _ = fitted(data, Small(seed=2), resume=True, **options)
    assert_close(resumed.state_dict(), trained.state_dict(), rtol=0, atol=0)


def test_a_checkpoint_knows_the_users_own_fields(tmp_path):
    class Placed(Small):
        def forward(self, data):
            return super().forward(data.pos)

    data = Data(pos=torch.randn(200, 4), y=torch.arange(200) % 2)
    fitted(data, Placed(), checkpoint=tmp_path / "a", epochs=1)
    data.pos[-1] += 1
    with pytest.raises(ValueError, match="another model, data or settings"):
        fitted(data, Placed(), checkpoint=tmp_path / "a", epochs=1)


def with_junk(data):
    return replace(data, x=torch.randn(len(data.y), 2, generator=torch.Generator().manual_seed(1)))


@pytest.mark.parametrize("is_same_model", [True, False])
@pytest.mark.parametrize("stop", [5, 70])
def test_an_interrupted_run_goes_on(tmp_path, monkeypatch, stop, is_same_model):
    data, options = with_junk(labelled_graph("alike", 290)), {"epochs": 20}
    straight, _ = fitted(data, **options)
    assert isinstance(straight.best, gnn.models.IdNetwork)
    model, calls, validate = gnn.models.for_data(data), iter(range(999)), Training._validate

    def interrupted(training):
        if next(calls) == stop:
            raise KeyboardInterrupt
        return validate(training)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("graphnn.training.checkpoints._WORK_PER_WRITE", 0)
        patch.setattr(Training, "_validate", interrupted)
        fitted(data, model, checkpoint=tmp_path / "a", **options)
    for _ in range(2):
        resumed, _ = fitted(
            data, model if is_same_model else None, checkpoint=tmp_path / "a", **options
        )
        assert_close(resumed.state_dict(), straight.state_dict(), rtol=0, atol=0)
