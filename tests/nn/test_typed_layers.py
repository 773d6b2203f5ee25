import pytest
import torch
import torch_geometric.nn as pyg
from helpers import assert_same
from typed import COUNTS, EDGE_KINDS, random_features, random_typed_edges

import graphnn as gnn

METADATA = [*COUNTS], EDGE_KINDS


def renamed(by_kind):
    """PyG's modules take no kind that is called "items"."""

    def name(kind):
        return kind.replace("items", "item") if isinstance(kind, str) else tuple(map(name, kind))

    return {name(kind): value for kind, value in by_kind.items()}


PYG_METADATA = tuple([*renamed(dict.fromkeys(kinds))] for kinds in METADATA)


def joined(out):
    return torch.cat([rows for kind, rows in sorted(out.items()) if kind[:4] in ("user", "item")])


@pytest.mark.parametrize("aggr", ["mean", "sum"])
def test_hetero_sage_equals_to_hetero(route, aggr):
    edges, x = random_typed_edges(), random_features()
    ours = gnn.nn.HeteroSAGEConv(6, 5, METADATA, aggr).double()
    convs = {kind: pyg.SAGEConv(6, 5, aggr).double() for kind in PYG_METADATA[1]}
    with torch.no_grad():
        ours.root.zero_(), ours.bias.zero_()
        for at, (kind, conv) in enumerate(convs.items()):
            target = PYG_METADATA[0].index(kind[2])
            ours.weight[at] = conv.lin_l.weight.T
            ours.root[target] += conv.lin_r.weight.T
            ours.bias[target] += conv.lin_l.bias
    with pytest.warns(UserWarning, match="do not occur as destination"):
        theirs = pyg.HeteroConv(convs)
    assert_same(
        lambda: joined(ours(x, edges)),
        lambda: joined(theirs(renamed(x), renamed(edges))),
        [*x.values()],
    )


@pytest.mark.parametrize("width", [6, 8])
def test_hgt_equals_pygs_with_its_weights(route, width):
    edges, x = renamed(random_typed_edges()), renamed(random_features())
    theirs = pyg.HGTConv(6, width, PYG_METADATA, heads=2).double()
    ours = gnn.nn.HGTConv(6, width, PYG_METADATA, heads=2).double()
    with torch.no_grad():
        for gate in (*theirs.skip.parameters(), *theirs.p_rel.parameters()):
            gate.normal_()
    ours.load_state_dict(theirs.state_dict())
    assert ours(x, edges).keys() == theirs(x, edges).keys()
    weights = [dict(layer.named_parameters()) for layer in (ours, theirs)]
    inputs = [[*x.values(), *(own[name] for name in weights[0])] for own in weights]
    assert_same(lambda: joined(ours(x, edges)), lambda: joined(theirs(x, edges)), *inputs)


LAYERS = [
    lambda: gnn.nn.HeteroSAGEConv(6, 6, METADATA).double(),
    lambda: gnn.nn.HGTConv(6, 6, METADATA, heads=3).double(),
]


@pytest.mark.parametrize("make", LAYERS)
def test_the_order_and_absence_of_kinds_change_nothing(make):
    layer, edges, x = make(), random_typed_edges(), random_features()
    expected = joined(layer(x, edges))
    others = {kind: ids for kind, ids in reversed(edges.items()) if ids.numel()}
    torch.testing.assert_close(joined(layer(dict(reversed(x.items())), others)), expected)
    torch.testing.assert_close(joined(layer(x, gnn.TypedGraph(edges, COUNTS))), expected)
    edges[EDGE_KINDS[0]][0] = 0  # an edit in place is seen
    assert not torch.allclose(joined(layer(x, edges)), expected)
    assert joined(layer(x, {})).isfinite().all()


@pytest.mark.parametrize("make", LAYERS)
def test_compiled(make):
    layer, edges, x = make(), random_typed_edges(), random_features()
    compiled = torch.compile(layer, backend="aot_eager")
    assert_same(lambda: joined(compiled(x, edges)), lambda: joined(layer(x, edges)), [*x.values()])


def test_many_kinds_of_edge_take_one_launch():
    kinds = [("a", str(at), "a") for at in range(50)]
    layer = gnn.nn.HeteroSAGEConv(4, 4, (["a"], kinds))
    edges = {kind: torch.randint(30, (2, 20)) for kind in kinds}
    (call,) = gnn.explain(lambda: layer({"a": torch.randn(30, 4)}, edges))
    assert call.why == "one fused kernel"


def test_bad_input_names_its_kind():
    edges, x = random_typed_edges(), random_features()
    layer = LAYERS[0]()
    with pytest.raises(ValueError, match=r"in the edges \('tag', 'marks', 'items'\), edge 0"):
        layer(x, edges | {EDGE_KINDS[3]: torch.tensor([[5], [0]])})
    with pytest.raises(ValueError, match="built without the kind"):
        layer(x, edges | {("tag", "new", "tag"): torch.tensor([[0], [0]])})
    with pytest.raises(ValueError, match="need nodes 'tag'"):
        layer({kind: rows for kind, rows in x.items() if kind != "tag"}, edges)
    with pytest.raises(ValueError, match=r"'user' must be \[23, F\]"):
        layer(x | {"user": x["user"][1:]}, gnn.TypedGraph(edges, COUNTS))


def test_reversed_kinds_are_added_only_where_they_lack():
    edges = random_typed_edges()
    edges[EDGE_KINDS[1]] = edges[EDGE_KINDS[0]].flip(0)
    graph = gnn.TypedGraph(edges, COUNTS).with_reversed()
    assert [name for _, name, _ in graph.edge_kinds[6:]] == [
        *("rev_follows", "rev_marks", "rev_views", "rev_of")
    ]
    assert graph.one_way_kinds() == []
    assert all(torch.equal(graph.edge_index_dict[kind], ids) for kind, ids in edges.items())
