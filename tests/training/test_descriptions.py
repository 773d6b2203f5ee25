"""A model reads every later input as it read its training data, and replaces none of them."""

import os
import pickle
import re
import warnings
from dataclasses import replace

import numpy
import pandas
import pytest
import torch
import torch_geometric.nn as pyg
from helpers import labelled_molecules
from hypothesis import given
from hypothesis import strategies as st
from tables import customers, fitted, uncalibrated, written
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

import graphnn as gnn
from graphnn.data import read_graph

pytestmark = pytest.mark.filterwarnings("ignore:.*(not features|empty cells)")
EDGES, NODES = customers()
NEW = NODES.drop(columns="label")
NO_EDGES = EDGES[:0]


def gcn(data):
    """Unlike the default model, it follows the edges one way only."""
    torch.manual_seed(0)
    return fitted(data, gnn.models.GCN(data.num_features, 8, 2, 2), lr=1e-4, epochs=2)[0]


@pytest.fixture(scope="module")
def model():
    return fitted(read_graph(EDGES, NODES, "label", undirected=True), epochs=40)[0]


def by_id(model, data):
    return pandas.DataFrame(gnn.predict(model, data).numpy(), data.node_ids)


@given(st.integers(0, 10**6))
def test_order_other_rows_and_saving_change_nothing(model, tmp_path_factory, seed):
    folder, random = tmp_path_factory.mktemp("new"), numpy.random.default_rng(seed)
    expected = by_id(model, read_graph(EDGES, NODES, "label", undirected=True))
    more_edges, more_nodes = customers(int(random.integers(1, 300)), seed + 1)
    more_nodes["age"] *= 2
    tables = [
        pandas.concat(parts)
        .sample(frac=1, random_state=seed)
        .sample(frac=1, axis=1, random_state=seed)
        for parts in ((EDGES, more_edges), (NEW, more_nodes[NEW.columns]))
    ]
    gnn.save(model, folder / "model")
    found = by_id(gnn.load(folder / "model"), read_graph(*written(folder, *tables), header=True))
    assert_close(found.loc[expected.index].to_numpy(), expected.to_numpy())


@given(st.lists(st.integers(0, len(NEW) - 1), min_size=1, max_size=5, unique=True))
def test_a_few_rows_are_read_by_the_training_columns(model, tmp_path_factory, rows):
    files = written(tmp_path_factory.mktemp("new"), NO_EDGES, NEW.iloc[rows])
    expected = gnn.predict(model, read_graph(NO_EDGES, NEW))[rows]
    assert_close(gnn.predict(model, read_graph(*files, header=True)), expected)
    assert_close(gnn.predict(model, files[0], nodes=files[1]), expected)


@pytest.mark.parametrize("others", [[-50.0, 0.0], [300.0, 90.0], [numpy.nan] * 2])
@pytest.mark.parametrize("through", ["memory", "graph file", "pickle"])
def test_an_empty_cell_gets_the_training_mean(model, tmp_path, others, through):
    data = read_graph(NO_EDGES, NEW[:3].assign(age=[numpy.nan, *others], plan="pro", code="A"))
    if through == "graph file" and not numpy.isnan(others[0]):
        gnn.data.save_graph(data, tmp_path / "a")
        data = gnn.data.open_graph(tmp_path / "a")
    elif through == "pickle":
        data = pickle.loads(pickle.dumps(data))
    filled = read_graph(NO_EDGES, NEW[:1].assign(age=NODES["age"].mean(), plan="pro", code="A"))
    assert_close(gnn.predict(model, data)[:1], gnn.predict(model, filled))


def test_a_node_that_the_new_table_lacks_gets_the_training_means(model):
    with pytest.warns(UserWarning, match="come last"):
        data = read_graph(EDGES, NEW[NEW["age"] > 30], like=model)
    assert_close(data.x[-1], read_graph(EDGES, NODES, "label").x.mean(0))


@pytest.mark.parametrize(
    ("column", "old", "new"),
    [("plan", "pro", "professional"), ("code", "A", "99"), ("plan", "plus", "plus+")],
)
def test_a_new_category_is_named(model, column, old, new):
    with pytest.warns(UserWarning, match=f"'{column}' holds '{re.escape(new)}'"):
        gnn.predict(model, read_graph(EDGES, NEW.replace({column: {old: new}})))


def test_known_categories_give_no_warning(model):
    data = read_graph(EDGES, NEW.assign(plan=NEW["plan"].str.upper() + "."))
    expected = gnn.predict(model, read_graph(EDGES, NEW))
    with warnings.catch_warnings(action="error"):
        assert torch.equal(gnn.predict(model, data), expected)


@pytest.mark.parametrize(
    ("trained", "later", "value"),
    [
        (["1,5", "2.000,5"], "1.200", 1200),
        (["1.5", "2,000.5"], "1,200", 1200),
        (["13/01/1970", "02/01/1970"], "03/01/1970", 2),
        (["5 kg", "7 kg"], "6", 6),
    ],
)
def test_the_training_data_settles_an_unclear_cell(tmp_path, trained, later, value):
    nodes = NODES[["id", "label"]].assign(v=trained * (len(NODES) // 2))
    (tmp_path / "new.tsv").write_text(f"id\tv\nn\t{later}\n")
    model = gcn(read_graph(EDGES, nodes, "label"))
    assert read_graph(NO_EDGES, tmp_path / "new.tsv", like=model).x.item() == value
    expected = gnn.predict(
        model, gnn.data.GraphData(gnn.Graph([], 1), torch.tensor([[value]]).float())
    )
    assert torch.equal(gnn.predict(model, read_graph(NO_EDGES, tmp_path / "new.tsv")), expected)


@pytest.mark.parametrize(("trained", "later"), [("kg", "6 lb"), ("%", 0.06), ("", "6%")])
def test_another_unit_is_refused(trained, later):
    model = gcn(
        read_graph(
            EDGES,
            NODES[["id", "label"]].assign(v=[f"{n % 7}{trained}" for n in NODES.index]),
            "label",
        )
    )
    with pytest.raises(ValueError, match="unit of the training data"):
        gnn.predict(model, read_graph(NO_EDGES, pandas.DataFrame({"id": ["n"], "v": [later]})))


def test_values_on_another_scale_and_absent_columns(model):
    with pytest.warns(UserWarning, match="'age' is typically"):
        gnn.predict(model, read_graph(EDGES, NEW.assign(age=NEW["age"] * 365)))
    with pytest.raises(ValueError, match="needs the feature 'plan'"):
        gnn.predict(model, read_graph(EDGES, NEW.drop(columns="plan")))


@pytest.mark.parametrize("name", ["age", "plan=pro", "joined"])
def test_the_callers_edits_are_kept(model, name):
    whole, other = read_graph(EDGES, NODES, "label"), read_graph(EDGES, NEW[NEW.columns[::-1]])
    for data in (whole, other):
        data.x[:, data.feature_names.index(name)] *= 0.99
    assert_close(gnn.predict(model, other), gnn.predict(model, whole))


def test_one_edited_cell_leaves_the_other_rows_alone(model):
    data = read_graph(NO_EDGES, NEW[:3].assign(age=[numpy.nan, 70, 75]))
    before = gnn.predict(model, data)
    data.x[2, data.feature_names.index("age")] = 20
    after = gnn.predict(model, data)
    assert torch.equal(after[:2], before[:2])
    assert not torch.equal(after[2], before[2])


@pytest.mark.parametrize("edit", [lambda x: x.log1p(), lambda x: x - x.mean(0), lambda x: x[:, :3]])
def test_a_model_knows_that_its_features_were_transformed(edit):
    data = read_graph(EDGES, NODES, "label")
    model = gcn(data := replace(data, x=edit(data.x)))
    with pytest.raises(ValueError, match="had been changed in x"):
        gnn.predict(model, EDGES, nodes=NEW)
    new = read_graph(EDGES, NEW, like=model)
    assert_close(gnn.predict(model, replace(new, x=edit(new.x))), gnn.predict(model, data))


def test_arrays_go_by_position_and_tables_by_name():
    graph, x = gnn.Graph([], 200), numpy.random.default_rng(0).normal(size=(200, 2))
    named = pandas.DataFrame(x, columns=["x1", "x2"])
    for trained in (x, named):
        model = gcn(gnn.data.GraphData(graph, trained, x.sum(1) > 0))
        gaps = gnn.data.GraphData(gnn.Graph([], 2), numpy.array([[numpy.nan, 1], [9, 1]]))
        filled = gnn.data.GraphData(gaps.graph, numpy.array([[x[:, 0].mean(), 1], [9, 1]]))
        assert_close(gnn.predict(model, gaps), gnn.predict(model, filled))
        with pytest.raises(ValueError, match="fitted to 2 features, not 4"):
            gnn.predict(model, gnn.data.GraphData(graph, numpy.hstack([x, x])))
    with pytest.raises(ValueError, match="needs the feature 'x1'"):
        gnn.predict(model, gnn.data.GraphData(graph, named.set_axis(["X 2", "x3"], axis=1)))


@pytest.mark.parametrize("how", ["option", "method", "listed both ways"])
def test_undirected_edges_stay_undirected(how):
    pairs = EDGES[EDGES["payer"] < EDGES["payee"]].drop_duplicates()
    both = pandas.concat([pairs, pairs.set_axis(pairs.columns[::-1], axis=1)])
    data = read_graph(
        both if how == "listed both ways" else pairs, NODES, "label", undirected=how == "option"
    )
    model = gcn(data := data.to_undirected() if how == "method" else data)
    assert_close(gnn.predict(model, read_graph(pairs, NEW)), gnn.predict(model, data))


def test_directed_edges_keep_their_direction_and_their_weights():
    weighted = EDGES.assign(sum=numpy.arange(len(EDGES)) % 5 + 1.0)
    plain = read_graph(EDGES, NODES, "label", ends=("payee", "payer"))
    expected = gnn.predict(model := gcn(plain), plain)
    assert_close(gnn.predict(model, read_graph(weighted, NEW, weight="sum")), expected)
    with pytest.warns(UserWarning, match="fitted to directed edges"):
        assert_close(gnn.predict(model, read_graph(EDGES, NEW, undirected=True)), expected)
    model = gcn(data := read_graph(weighted, NODES, "label", weight="sum"))
    assert_close(gnn.predict(model, weighted, nodes=NEW), gnn.predict(model, data))
    for edges, message in ((weighted, "like=model"), (EDGES, "these edges have none")):
        with pytest.raises(ValueError, match=message):
            gnn.predict(model, read_graph(edges, NEW))


@pytest.fixture(scope="module")
def chemist():
    return fitted(labelled_molecules(), epochs=3)[0]


@pytest.mark.parametrize(
    ("salt", "parent"),
    [
        ("CCNCCCCCCCC.OC(=O)C(F)(F)F", "CCNCCCCCCCC"),
        ("OC(=O)C(F)(F)F.CCN", "CCN"),
        ("CCO.OC(=O)C(F)(F)F", "CCO"),
        ("CC[NH3+].[Cl-].O", "CCN"),
        ("CCCCN.OS(=O)(=O)c1ccccc1", "CCCCN"),
        ("[2H]C([2H])([2H])OCC", "COCC"),
        ("[Na+].[O-]C(=O)CCC", "OC(=O)CCC"),
        ("CCN.CCN.Cc1ccc(cc1)S(=O)(=O)O", "CCN"),
    ],
)
def test_a_salt_is_its_parent(chemist, salt, parent):
    with warnings.catch_warnings(action="error"):
        assert_close(*gnn.predict(chemist, [salt, parent]))


def test_fragments_stay_where_training_had_them(chemist):
    with pytest.warns(UserWarning, match="count as their largest"):
        assert_close(*gnn.predict(chemist, ["CCCCCCN.CCS", "CCCCCCN"]))
    mols = labelled_molecules()
    model, _ = fitted(gnn.data.Molecules([f"{s}.Cl" for s in mols.smiles], mols.y), epochs=3)
    assert not torch.equal(*gnn.predict(model, ["CCN.Cl", "CCN"]))


def test_the_column_of_structures_travels():
    mols = labelled_molecules()
    table = pandas.DataFrame({"smiles": "C", "product": mols.smiles, "y": mols.y[:, 0]})
    model, _ = fitted(gnn.data.read_molecules(table, "product", "y"), epochs=1)
    assert torch.equal(gnn.predict(model, table), gnn.predict(model, mols))


class OwnFields(torch.nn.Module):
    def __init__(self, is_pooled=False):
        super().__init__()
        self.conv, self.is_pooled = pyg.RGCNConv(3, 2, 2), is_pooled

    def forward(self, data):
        data.pos = data.pos * data.gain.view(-1, 1)
        out = self.conv(data.pos, data.edge_index, data.edge_type)
        return pyg.global_mean_pool(out, data.batch, data.num_graphs) if self.is_pooled else out


class NamedFields(OwnFields):
    def forward(self, pos, edge_index, edge_type):
        return self.conv(pos, edge_index, edge_type)


def placed(count):
    pos, edges = torch.randn(count, 3), torch.randint(count, (2, 2 * count))
    fields = {"edge_type": torch.randint(2, (2 * count,)), "gain": torch.full((count,), 2.0)}
    return Data(edge_index=edges, pos=pos, y=(pos[:, 0] > 0).long(), **fields)


@pytest.mark.parametrize("fanouts", [(), (3,)])
@pytest.mark.parametrize("build", [OwnFields, NamedFields])
def test_a_model_gets_the_users_own_fields(build, fanouts):
    model, report = fitted(placed(300), build(), epochs=60, lr=0.05, fanouts=fanouts)
    assert report.test["accuracy"] > 0.85
    other = placed(20)
    inputs = (
        [other.clone()] if build is OwnFields else [other.pos, other.edge_index, other.edge_type]
    )
    assert_close(uncalibrated(model, other), model(*inputs).softmax(1))


def test_graphs_with_labelled_nodes_may_have_fields_of_any_shape():
    graphs = [placed(count) for count in (40, 60)]
    for graph in graphs:
        graph.distances = torch.cdist(graph.pos, graph.pos)
    model, _ = fitted(graphs, OwnFields(), epochs=3)
    expected = torch.cat([model(graph.clone()) for graph in graphs]).softmax(1)
    assert_close(uncalibrated(model, graphs), expected)


def test_so_does_a_model_of_whole_graphs():
    graphs = [placed(3 + at % 4) for at in range(100)]
    for graph in graphs:
        graph.y = (graph.pos[:, 0].mean() > 0).long()
        graph.distances = torch.cdist(graph.pos, graph.pos)
    model, _ = fitted(graphs, OwnFields(is_pooled=True), epochs=3)
    expected = model(next(iter(DataLoader(graphs, 100, exclude_keys=["distances"])))).softmax(1)
    assert_close(uncalibrated(model, graphs), expected)


@pytest.mark.parametrize("way", ["name", "other folder", "symlink", "hard link"])
@pytest.mark.parametrize("at", [0, 1])
def test_an_input_is_never_replaced(model, tmp_path, monkeypatch, at, way):
    files = written(tmp_path, EDGES, NODES)
    monkeypatch.chdir(tmp_path)
    data, before = read_graph(*(file.name for file in files), "label"), files[at].read_bytes()
    target = files[at]
    if "link" in way:
        (os.symlink if way == "symlink" else os.link)(files[at], target := tmp_path / "link")
    elif way == "other folder":
        monkeypatch.chdir(tmp_path.parent)
    own, _ = fitted(data, epochs=1)
    gnn.data.save_graph(data, tmp_path / "graph")
    for write in (
        lambda: gnn.write_predictions(model, replace(data.to_undirected(), y=None), target),
        lambda: gnn.write_predictions(model, files[0], target, nodes=files[1]),
        lambda: gnn.write_predictions(own, data.to_pyg(), target),
        lambda: gnn.write_predictions(model, tmp_path / "graph", target),
        lambda: gnn.save(own, target),
        lambda: gnn.data.save_graph(data, target),
    ):
        with pytest.raises(ValueError, match="is the input file"):
            write()
    assert files[at].read_bytes() == before


def test_a_loaded_model_still_knows_its_training_files(tmp_path):
    files = written(tmp_path, EDGES, NODES)
    gnn.save(fitted(read_graph(*files, "label"), epochs=1)[0], tmp_path / "model")
    assert str(tmp_path).encode() not in (tmp_path / "model").read_bytes()
    with pytest.raises(ValueError, match="is the input file"):
        gnn.write_predictions(gnn.load(tmp_path / "model"), EDGES, files[1], nodes=NEW)


def test_nor_is_a_stored_model_or_graph(model, tmp_path):
    gnn.save(model, tmp_path / "model")
    gnn.data.save_graph(read_graph(EDGES, NEW), tmp_path / "graph")
    loaded, data = gnn.load(tmp_path / "model"), gnn.data.open_graph(tmp_path / "graph")
    for name in ("model", "graph"):
        with pytest.raises(ValueError, match="is the input file"):
            gnn.write_predictions(loaded, data, tmp_path / name)
    gnn.data.save_graph(data, tmp_path / "graph")
    assert gnn.data.open_graph(tmp_path / "graph").schema == data.schema
