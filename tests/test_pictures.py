"""What the pictures hold, and the tables for Jupyter."""

import io

import networkx
import pytest
import torch
from helpers import labelled_graph, random_edges

import graphnn as gnn

pyplot = pytest.importorskip("matplotlib.pyplot")
HOSTILE = r"<b>$\frac$"


@pytest.fixture(autouse=True)
def _rendered():
    """Text is parsed only when a figure is rendered."""
    pyplot.switch_backend("agg")
    yield
    for number in pyplot.get_fignums():
        pyplot.figure(number).savefig(io.BytesIO(), dpi=20)
    pyplot.close("all")


def dots(ax):
    return ax.collections[0].get_offsets()


def test_each_edge_joins_its_own_nodes():
    edges, positions = torch.tensor([[0, 1, 1, 3], [1, 0, 3, 1]]), torch.rand(4, 2).double()
    _, given = pyplot.subplots()
    ax = gnn.draw(edges, positions=positions, labels=[HOSTILE, 1, 2, 3], title=HOSTILE, ax=given)
    assert ax is given
    assert [line.tolist() for line in ax.collections[1].get_segments()] == positions[
        edges.T
    ].tolist()
    assert ax.texts[0].get_text() == ax.get_title() == HOSTILE


def test_edges_that_share_a_weight_share_a_colour():
    lines = gnn.draw(gnn.nn.Conv1d(1, 1, 3, padding=1), torch.zeros(1, 1, 6)).collections[1]
    pairs = {
        (round(b[0] - a[0]), tuple(color))
        for (a, b), color in zip(lines.get_segments(), lines.get_colors(), strict=True)
    }
    assert len(pairs) == len({color for _, color in pairs}) == 3


def test_a_linear_layer_shows_its_own_weights():
    layer = gnn.nn.Linear(2000, 1500)
    layer.weight.data.zero_()[2, 1] = 1
    widths = gnn.draw(layer).collections[1].get_linewidths()
    assert torch.tensor(widths).view(12, 12).gt(1).nonzero().tolist() == [[2, 1]]


def test_a_root_is_above_its_children():
    heights = dots(gnn.draw(gnn.tree([1, -1, 1, 0])))[:, 1]
    assert heights[1] > heights[0] == heights[2] > heights[3]


@pytest.mark.parametrize(
    "make",
    [
        lambda: gnn.Graph(random_edges(10**5, 10**5, 10**6), 10**5),
        lambda: gnn.Graph([], 1000),
        lambda: gnn.Graph(random_edges(500, 300, 900), (500, 300)),
        lambda: gnn.causal(10**6),
        lambda: gnn.Grid((300, 300), mask=torch.rand(2, 300, 300) < 0.5).window(3, 2),
        lambda: gnn.Grid((20, 20, 20)).window(3),
    ],
)
def test_a_large_graph_is_drawn_in_part_and_says_so(make):
    ax = gnn.draw(make())
    assert f"a part: {len(dots(ax))} of" in ax.get_title()
    assert 0 < len(dots(ax)) < 500


def test_small_and_empty_graphs_are_whole():
    club = gnn.data.GraphData.from_networkx(networkx.karate_club_graph(), y="club")
    ax = gnn.draw(club.to_pyg())
    assert [text.get_text() for text in ax.get_legend().texts] == ["Mr. Hi", "Officer"]
    assert (len(dots(ax)), "part" in ax.get_title()) == (34, False)
    assert len(dots(gnn.draw(gnn.Graph([], 0)))) == 0


def test_a_molecule():
    pytest.importorskip("rdkit")
    ax = gnn.draw("CC(=O)[O-].[Na+]")
    assert [text.get_text() for text in ax.texts] == ["C", "C", "O", "O-", "Na+"]
    assert len(ax.lines) == 4


def test_fields_and_attention():
    field, weights = torch.rand(5, 7) < 0.5, torch.rand(2, 2).double()
    assert gnn.draw(field).images[0].get_array().tolist() == field.tolist()
    assert (
        gnn.draw(weights, labels=[HOSTILE, "b"]).images[0].get_array().tolist() == weights.tolist()
    )


def test_reports_and_tables_keep_text_as_text():
    data = labelled_graph("alike")
    data.y, data.target_names = data.x[:, :2], [HOSTILE, "b"]
    model = torch.nn.Sequential()
    model.add_module("<b>", gnn.nn.Linear(4, 2))
    report = gnn.fit(model, data, epochs=3, progress=False)
    assert gnn.draw(report).lines[1].get_ydata().tolist() == report.history.val_loss
    for page in (report._repr_html_(), gnn.explain(model, data.x)._repr_html_()):
        assert "&lt;b&gt;" in page
        assert "<b>" not in page
    assert "1,000,000,000,000" in gnn.complete(10**6)._repr_html_()


@pytest.mark.parametrize(
    ("thing", "options", "message"),
    [
        (gnn.chain(3), {"labels": "ab"}, "labels has 2 rows"),
        (gnn.chain(3), {"weights": torch.ones(3)}, "for 2 edges"),
        (gnn.chain(3), {"around": 3}, "not a node"),
        (gnn.nn.Conv2d(1, 1, 3), {}, "depends on its input"),
    ],
)
def test_bad_input_leaves_no_figure(thing, options, message):
    with pytest.raises(ValueError, match=message):
        gnn.draw(thing, **options)
    assert not pyplot.get_fignums()


def test_pictures_share_a_scale():
    full, half = (
        gnn.draw(gnn.chain(2), colors=[0.0, top], limits=(0, 2)).collections[0].get_facecolors()
        for top in (2.0, 1.0)
    )
    assert (full[0] == half[0]).all() and (full[1] != half[1]).any()


def test_a_network_of_several_layers():
    model = gnn.models.MLP([2, 3, 1])
    ax = gnn.draw(model)
    assert len(dots(ax)) == 6 and len(ax.patches) == 2 * 3 + 3
    assert len(gnn.draw(gnn.prune(model, 0.5)).patches) < 9
    assert "a part" in gnn.draw(gnn.models.MLP([784, 300, 10])).get_title()


@pytest.mark.parametrize("mesh", [gnn.Mesh(torch.rand(300, 2)), gnn.Mesh.sphere(300)], ids=str)
def test_meshes_their_windows_and_their_signals(mesh):
    assert len(gnn.draw(mesh).collections[0].get_paths()) > 500
    window = mesh.window(3, padding=1)
    lines = gnn.draw(window, around=7).collections[1].get_segments()
    assert len(lines) == window.in_degree()[7]
    for channels in (1, 3, 4):
        ax = gnn.draw(mesh.signal(torch.rand(2, channels, 300)))
        assert len(dots(ax)) == 300 and "sample 0 of 2" in ax.get_title()


def test_the_top_of_an_image_is_at_the_top_of_a_picture():
    image = torch.linspace(1, 0, 20)[:, None].expand(1, 3, 20, 40)
    for mesh in (gnn.Mesh(torch.rand(300, 2)), gnn.Mesh.sphere(300)):
        ax = gnn.draw(mesh.from_image(image))
        assert ax.collections[0].get_facecolors()[dots(ax)[:, 1].argmax(), 0] > 0.9
