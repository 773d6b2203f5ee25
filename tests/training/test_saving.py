"""Model files."""

import pandas
import pytest
import safetensors.torch
import torch
from helpers import ROOT, labelled_graph, labelled_molecules
from torch.testing import assert_close

import graphnn as gnn
from graphnn import models
from graphnn.data import container
from graphnn.training.stored_tasks import task_of_format_1

BUILDS = {
    "GAT": lambda: models.GAT(3, 4, 2, 2, heads=2, v2=True, act="prelu", norm="batch_norm"),
    "lazy": lambda: models.GraphSAGE(-1, 4).double(),
    "GCNII": lambda: models.GCNII(3, 4, 3, 2, theta=1.5).bfloat16(),
    "committee": lambda: models.Ensemble(models.APPNP(3, 4, K=k) for k in (1, 2)),
}


@pytest.mark.parametrize("name", BUILDS)
def test_a_model_is_built_again(tmp_path, name):
    model, graph = BUILDS[name](), gnn.Graph([[0, 1, 2], [1, 2, 0]])
    x = torch.randn(3, 3).to(next(model.parameters()).dtype)
    model(x, graph)
    gnn.save(model, tmp_path / "new/a")
    assert torch.equal(gnn.load(tmp_path / "new/a")(x, graph), model.eval()(x, graph))
    assert_close(safetensors.torch.load_file(tmp_path / "new/a"), dict(model.state_dict()))


def test_classic_models_are_too(tmp_path):
    model, x = models.MLP([3, 4, 2], torch.nn.Tanh), torch.randn(5, 3)
    gnn.save(model, tmp_path / "a")
    assert torch.equal(gnn.load(tmp_path / "a")(x), model(x))


@pytest.mark.parametrize("make", [labelled_molecules, lambda: labelled_graph("opposite")])
def test_predictions_are_identical_after_loading(tmp_path, make):
    data = make()
    gnn.fit(model := models.for_data(data), data, epochs=10, progress=False)
    gnn.save(model, tmp_path / "a")
    gnn.save(loaded := gnn.load(tmp_path / "a"), tmp_path / "a")
    assert loaded.fitted_task == model.fitted_task
    assert torch.equal(gnn.predict(gnn.load(tmp_path / "a"), data), gnn.predict(model, data))


def test_files_of_format_1_give_their_first_answers():
    pytest.importorskip("rdkit")
    folder = ROOT / "tests/fixtures"
    smiles = ["CCO", "C[C@H](N)c1ccccc1", "F/C=C/[O-].[Na+]"]
    found = gnn.predict(gnn.load(folder / "molecule-model-1.safetensors"), smiles)
    assert_close(
        found,
        torch.tensor([[1003.7324, 0.37754652], [1008.6981, 0.43227664], [1007.1946, 0.42525959]]),
    )
    data = gnn.data.GraphData(gnn.Graph([[0, 1], [1, 2]]), torch.arange(12.0).view(3, 4) / 6 - 1)
    found = gnn.predict(gnn.load(folder / "node-model-1.safetensors"), data)
    assert_close(found[:, 0], torch.tensor([0.100924, 0.066272, 0.040177]))


@pytest.mark.filterwarnings("ignore:.*(not features|empty cells)")
@pytest.mark.parametrize(
    ("version", "expected"),
    [
        (1, [0.36997187, 0.33880317, 0.35390183, 0.38616782]),
        (2, [0.11498352140188217, 0.2184552401304245, 0.2636606991291046, 0.3674309551715851]),
    ],
)
def test_a_stored_model_reads_its_table_as_it_did(tmp_path, version, expected):
    """Format 1 made flags of the dates and the weights, and features of `index` and `split`."""
    folder, names = ROOT / "tests/fixtures", [f"n{at}" for at in range(24)]
    edges = pandas.DataFrame(
        {"source": names, "target": [names[(5 * at + 1) % 24] for at in range(24)]}
    )
    nodes = pandas.read_csv(folder / "table-nodes.csv", keep_default_na=False)
    gnn.save(gnn.load(folder / f"table-model-{version}.safetensors"), tmp_path / "a")
    model = gnn.load(tmp_path / "a")
    data = gnn.data.read_graph(edges, folder / "table-nodes.csv", "label")
    assert_close(gnn.predict(model, data)[:4, 0], torch.tensor(expected))
    few, all_rows = (gnn.predict(model, edges[:0], nodes=rows) for rows in (nodes[2:4], nodes))
    assert_close(few, all_rows[2:4])
    if version == 2:
        stored = gnn.data.open_graph(folder / "graph-2.safetensors")
        assert (stored.schema, stored.node_ids) == (data.schema, data.node_ids)
        assert_close(gnn.predict(model, stored), gnn.predict(model, data))
    else:
        with pytest.warns(UserWarning, match="does not say which rows"):
            gnn.fit(model, data, epochs=1, progress=False)


@pytest.mark.parametrize("names", [["town=new  york", "town=new york"], ["town=ny", "town=ny."]])
def test_format_1_keeps_apart_the_spellings_that_it_did(names):
    stored = vars(gnn.data.Task("node", ["y"], None, [False], [0.0], [1.0], 3, [*names, "a=b"]))
    model = models.MLP([3, 1])
    model.fitted_task = task_of_format_1({k: stored[k] for k in [*stored][:11]}, {})
    nodes = pandas.DataFrame({"id": [1, 2], "town": [n[5:].upper() for n in names], "a=b": [5, 7]})
    data = gnn.data.read_graph(pandas.DataFrame([[1, 2]]), nodes, like=model)
    assert data.x.tolist() == [[1, 0, 5], [0, 1, 7]]


@pytest.mark.parametrize("letter", ["n" * 6, "é", "\N{SNAKE}"], ids=["ascii", "accent", "emoji"])
def test_more_ids_than_a_header_holds(tmp_path, letter):
    ids = [letter * 160_000 + str(at) for at in range(110)]
    data = gnn.data.GraphData(gnn.Graph([], 110), y=torch.arange(110) % 2, node_ids=ids)
    gnn.fit(model := models.for_data(data), data, epochs=1, progress=False)
    gnn.save(model, tmp_path / "a")
    assert gnn.load(tmp_path / "a").fitted_task.node_ids == ids


def test_your_own_class_needs_to_be_built_again(tmp_path):
    def build(width=3):
        model = torch.nn.Sequential(torch.nn.Linear(3, width), torch.nn.Linear(width, 3))
        model[1].weight = model[0].weight
        return model

    gnn.save(model := build(), tmp_path / "a")
    with pytest.raises(ValueError, match="build its Sequential again"):
        gnn.load(tmp_path / "a")
    with pytest.raises(ValueError, match=r"0\.bias has shape \[3\], not \[4\]"):
        gnn.load(tmp_path / "a", into=build(4))
    assert_close(gnn.load(tmp_path / "a", into=build()).state_dict(), model.state_dict())


@pytest.mark.parametrize("change", ["act", "function", "setting"])
def test_a_model_that_its_arguments_do_not_describe(tmp_path, change):
    model = models.GCN(3, 4, act=torch.sin if change == "function" else "relu")
    if change == "act":
        model.act = torch.nn.Tanh()
    model.convs[0].improved = change == "setting"
    with pytest.warns(UserWarning, match="into="):
        gnn.save(model, tmp_path / "a")
    with pytest.raises(ValueError, match="into="):
        gnn.load(tmp_path / "a")


def test_other_files_are_refused(tmp_path, monkeypatch):
    file, model = tmp_path / "a", models.GCN(3, 4)
    torch.save(model, file)
    with pytest.raises(ValueError, match="no graphnn model"):
        gnn.load(file)
    gnn.data.save_graph(gnn.Graph([], 1), file)
    with pytest.raises(ValueError, match=r"it is a graph, for graphnn\.data\.open_graph"):
        gnn.load(file)
    container.write(file, "model", {"config": {"model": "os.system", "args": ["true"]}}, {})
    with pytest.raises(ValueError, match=r"has no model 'os\.system'"):
        gnn.load(file)
    huge = {"model": "GCN", "args": [3, 30_000, 100], "kwargs": {}}
    container.write(file, "model", {"config": huge}, {})
    with pytest.raises(ValueError, match="far larger model"):
        gnn.load(file)
    gnn.save(model, file)
    file.write_bytes(file.read_bytes()[:-4] + b"1234")
    with pytest.raises(ValueError, match="damaged"):
        gnn.load(file)
    with monkeypatch.context() as patch:
        patch.setattr(container, "VERSION", 3)
        gnn.save(model, file)
    with pytest.raises(ValueError, match=r"format version 3.*upgrade"):
        gnn.load(file)
