"""Samples against the distributions that they should have, and against whole graphs."""

import itertools
import math
import pickle
from collections import Counter

import networkx
import pytest
import scipy.stats
import torch
from helpers import assert_same, leaf, random_edges
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from torch.testing import assert_close

import graphnn as gnn
from graphnn.data import LinkLoader, NeighborLoader, non_edges, split_links
from graphnn.training import layerwise

MODELS = {
    "gcn": lambda: gnn.models.GCN(3, 4, 2, 2),
    "gcn without loops": lambda: gnn.models.GCN(3, 4, 2, 2, add_self_loops=False),
    "improved gcn": lambda: gnn.models.GCN(3, 4, 2, 2, improved=True),
    "sage": lambda: gnn.models.GraphSAGE(3, 4, 2, 2),
    "gat": lambda: gnn.models.GAT(3, 4, 2, 2, heads=2, edge_dim=2),
    "gin": lambda: gnn.models.GIN(3, 4, 2, 2),
    "default": lambda: gnn.models.NodeNetwork(3, 4, 2, dropout=0, hops=2),
}


def rows_of(edge_data, rows):
    return None if edge_data is None else edge_data[rows]


def stars(count, degree):
    """Nodes from `degree` up each have an edge from each of the nodes below `degree`."""
    pairs = torch.cartesian_prod(torch.arange(count) + degree, torch.arange(degree))
    return gnn.Graph(pairs.T.flip(0)), torch.arange(count) + degree


def draws(degree, fanout, weights=None, count=6000):
    graph, seeds = stars(count, degree)
    weights = None if weights is None else torch.tensor(weights).repeat(count)
    (((block,), *_),) = NeighborLoader(graph, seeds, [fanout], count, weights=weights, seed=0)
    assert torch.equal(graph.edge_index[:, block.edge_ids], block.nodes[block.edge_index])
    return block.nodes[block.edge_index[0]].view(count, -1).sort().values


@pytest.mark.parametrize(("degree", "fanout"), [(6, 1), (6, 3), (7, 6), (20, 18)])
def test_every_subset_is_as_likely(degree, fanout):
    counts = Counter(map(tuple, draws(degree, fanout).tolist()))
    assert set(counts) == set(itertools.combinations(range(degree), fanout))
    assert scipy.stats.chisquare([*counts.values()]).pvalue > 1e-3


def chances_of(weights, fanout):
    """Each subset's chance, if draws follow one another in proportion to the weights left."""
    chances, possible = Counter(), [node for node, weight in enumerate(weights) if weight]
    for order in itertools.permutations(possible, fanout):
        left = [sum(weights) - sum(weights[i] for i in order[:at]) for at in range(fanout)]
        chances[tuple(sorted(order))] += math.prod(weights[i] for i in order) / math.prod(left)
    return chances


def assert_follows(drawn, chances):
    counts = Counter(map(tuple, drawn.tolist()))
    assert set(counts) == set(chances)
    if len(chances) > 1:
        expected = [len(drawn) * chances[subset] for subset in counts]
        assert scipy.stats.chisquare([*counts.values()], expected).pvalue > 1e-3


@pytest.mark.parametrize("fanout", [1, 2, 3])
def test_weighted_draws_follow_one_another_in_proportion(fanout):
    weights = [1.0, 0.0, 4.0, 0.5, 2.0, 3.0]
    assert_follows(draws(6, fanout, weights), chances_of(weights, fanout))


@given(
    st.integers(1, 40), st.integers(0, 200), st.lists(st.integers(-1, 5), min_size=1, max_size=3)
)
def test_blocks_fit_together(nodes, edges, fanouts):
    graph, seeds = gnn.Graph(random_edges(nodes, nodes, edges), nodes), torch.randint(nodes, (7,))
    (sample,) = NeighborLoader(graph, seeds, fanouts)
    targets = seeds
    for block, fanout in zip(reversed(sample.blocks), fanouts, strict=True):
        assert torch.equal(block.nodes[: block.num_dst], targets)
        assert torch.equal(graph.edge_index[:, block.edge_ids], block.nodes[block.edge_index])
        assert torch.equal(block.in_degree(), graph.in_degree()[targets].clamp(max=fanout % 999))
        assert (
            len({*zip(block.edge_ids.tolist(), block.edge_index[1].tolist(), strict=True)})
            == block.num_edges
        )
        targets = block.nodes
    subgraph, ids = sample.subgraph()
    assert torch.equal(graph.edge_index[:, ids], sample.nodes[subgraph.edge_index])


@pytest.mark.usefixtures("default_and_kernels")
@pytest.mark.parametrize("name", MODELS)
def test_a_full_fanout_gives_the_whole_graphs_result(name, monkeypatch):
    graph, model = gnn.Graph(random_edges(60, 60, 150), 60), MODELS[name]().double()
    x, seeds = leaf(60, 3), torch.tensor([5, 0, 59, 0, 17, 5, 0])  # node 0 has self-loops
    z = torch.randn(150, 2).double() if name == "gat" else None
    (sample,) = NeighborLoader(graph, seeds, [-1, -1])
    for blocks in (sample.blocks, pickle.loads(pickle.dumps(sample)).blocks):
        assert_same(
            lambda blocks=blocks: model(x[sample.nodes], blocks, edge_attr=z),
            lambda: model(x, graph, edge_attr=z)[seeds],
            [x, *model.parameters()],
        )
    subgraph, ids = pickle.loads(pickle.dumps(sample.subgraph()))
    assert_same(
        lambda: model(x[sample.nodes], subgraph, edge_attr=rows_of(z, ids))[: len(seeds)],
        lambda: model(x, graph, edge_attr=z)[seeds],
        [x, *model.parameters()],
    )
    monkeypatch.setattr(layerwise, "BLOCK_NUMBERS", 64)
    assert_close(gnn.infer_by_layer(model, x, graph, edge_attr=z), model(x, graph, edge_attr=z))
    assert_close(gnn.infer_by_layer(model, x, graph, seeds, z), model(x, graph, edge_attr=z)[seeds])


def unit_gcn():
    layer = gnn.nn.GCNConv(1, 1, bias=False)
    torch.nn.init.ones_(layer.lin.weight)
    return layer


def test_a_repeated_seed_keeps_its_self_loop(route):
    graph, x = gnn.Graph([[0, 1, 0], [0, 0, 1]]), torch.tensor([[1.0], [5.0]])
    (sample,) = NeighborLoader(graph, [0, 0], [-1])
    out = unit_gcn()(x[sample.nodes], sample.to(graph.device).blocks[0])
    assert_close(out, torch.tensor([[3.0], [3.0]]))


def test_a_subclass_that_does_more_is_not_run_by_layer():
    class Doubled(gnn.models.GCN):
        def forward(self, x, edge_index):
            return 2 * super().forward(x, edge_index)

    with pytest.raises(TypeError, match="does not run a layer at a time"):
        gnn.infer_by_layer(Doubled(1, 1), torch.ones(2, 1), gnn.chain(2))


LAYERS = {
    "GATv2Conv": (3, 2),
    "TransformerConv": (3, 2),
    "ResGatedGraphConv": (3, 2),
    "CGConv": (3,),
    "RGCNConv": (3, 2, 4),
    "PNAConv": (3, 2, ["mean", "max"], ["amplification"], torch.ones(5)),
    "EdgeConv": (torch.nn.Linear(6, 2),),
    "GINEConv": (torch.nn.Linear(3, 2),),
    "NNConv": (3, 2, torch.nn.Linear(3, 6)),
    "GCN2Conv": (3, 0.1),
}


@pytest.mark.usefixtures("default_and_kernels")
@pytest.mark.parametrize("name", LAYERS)
def test_layers_take_a_block(name):
    graph = gnn.Graph(random_edges(30, 30, 90), 30, relations=torch.randint(4, (90,)))
    layer, x, z = getattr(gnn.nn, name)(*LAYERS[name]), torch.randn(30, 3), torch.randn(90, 3)
    seeds = [0, 7, 0, 29]
    (sample,) = NeighborLoader(graph, seeds, [-1])
    (block,) = sample.blocks

    def run(x, graph, z):
        return layer(
            *[x] * (1 + (name == "GCN2Conv")), graph, *[z] * (name in ("GINEConv", "NNConv"))
        )

    assert_close(run(x[block.nodes], block, z[block.edge_ids]), run(x, graph, z)[seeds])
    subgraph, ids = sample.subgraph()
    assert_close(run(x[block.nodes], subgraph, z[ids])[:4], run(x, graph, z)[seeds])


@pytest.mark.parametrize(("hops", "is_weighted"), [(2, False), (3, True)])
def test_appnp_on_a_subgraph(hops, is_weighted):
    graph, x = gnn.Graph(torch.randint(200, (2, 500)), 200), torch.randn(200, 3)
    layer, weight = gnn.nn.APPNP(2, 0.1), torch.rand(500) if is_weighted else None
    (sample,) = NeighborLoader(graph, [3, 1, 3], [-1] * hops)
    subgraph, ids = sample.subgraph()
    out = layer(x[sample.nodes], subgraph, rows_of(weight, ids))
    assert_close(out[:3], layer(x, graph, weight)[[3, 1, 3]])


@pytest.mark.usefixtures("default_and_kernels")
def test_sparse_features_on_a_block():
    graph, x = gnn.Graph(random_edges(30, 30, 90), 30), torch.randn(30, 9).relu()
    (sample,), layer = NeighborLoader(graph, [7, 0], [-1]), gnn.nn.SAGEConv(9, 2)
    words = gnn.SparseFeatures.from_tensor(x[sample.nodes])
    assert_close(layer(words, sample.blocks[0]), layer(x, graph)[[7, 0]])


def test_a_sampled_gcn_layer_is_right_on_average():
    graph, seeds = stars(4000, 6)
    x, layer = torch.ones(4006, 1), gnn.nn.GCNConv(1, 1)
    x[:6, 0] = torch.arange(6.0)
    (sample,) = NeighborLoader(graph, seeds, [2], 4000, seed=0)
    assert_close(
        layer(x[sample.nodes], sample.blocks[0]).mean(), layer(x, graph)[-1, 0], rtol=0.03, atol=0
    )


@pytest.mark.parametrize("kind", [NeighborLoader, LinkLoader])
def test_the_seed_alone_decides(kind):
    graph = gnn.Graph(random_edges(900, 900, 2000), 900)

    def passes(seed, workers, threads):
        torch.set_num_threads(threads)
        loader = kind(graph, None, [3, 2], 300, True, seed=seed, num_workers=workers)
        return [[s.blocks[0].edge_ids.tolist() for s in loader] for _ in range(2)]

    threads = torch.get_num_threads()
    first = passes(1, 0, 1)
    assert first == passes(1, 3, 2) != passes(2, 0, threads)
    assert first[0] != first[1]


def test_link_batches_hide_their_own_edges():
    graph = gnn.data.GraphData(gnn.Graph(random_edges(60, 60, 200), 60)).to_undirected().graph
    edges, seen = {*map(tuple, graph.edge_index.T.tolist())}, []
    for sample in LinkLoader(graph, None, [-1, -1], 32, True, negatives=2, power=0.75):
        pairs = [*map(tuple, sample.seeds[sample.pairs].T.tolist())]
        assert [pair in edges for pair in pairs] == sample.labels.bool().tolist()
        own = {pair for pair in pairs if pair in edges}
        for block in sample.blocks:
            targets = set(block.nodes[: block.num_dst].tolist())
            expected = {(a, b) for a, b in edges - own if b in targets and (b, a) not in own}
            assert {*map(tuple, block.nodes[block.edge_index].T.tolist())} == expected
            assert torch.equal(block.csr().offsets.diff().long(), block.in_degree())
        seen += own
    assert sorted(seen) == sorted(edges)


def as_sets(pairs):
    return [frozenset(pair) for pair in pairs.T.tolist()]


def is_between(edges, pairs):
    return torch.tensor([edge in as_sets(pairs) for edge in as_sets(edges)])


@pytest.mark.parametrize("own_edges", [[], [[0, 1]], [[0, 1], [1, 0]], [[1, 0], [1, 0], [0, 1]]])
def test_hidden_edges_do_not_count_in_degrees(own_edges, route):
    graph = gnn.Graph(torch.tensor([[0, 2], [2, 0], [1, 3], [3, 1], *own_edges]).T)
    (sample,) = LinkLoader(graph, [[0], [1]], [-1], negatives=0)
    x = torch.tensor([[1.0], [1.0], [3.0], [3.0]])
    out = unit_gcn()(x[sample.nodes], sample.to(graph.device).blocks[0])
    assert_close(out, torch.tensor([[2.0], [2.0]]))


@pytest.mark.usefixtures("default_and_kernels")
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_link_batch_gives_the_result_without_its_edges(name, is_weighted):
    edges, model, x = random_edges(30, 30, 120), MODELS[name]().double(), leaf(30, 3)
    loop_and_non_edge = torch.tensor([[0, 5], [0, 29]])
    pairs = torch.cat([edges[:, :20], edges[:, 10:30].flip(0), loop_and_non_edge], dim=1)
    is_kept = ~is_between(edges, pairs)
    z = torch.randn(120, 2).double() if name == "gat" else None
    weights = torch.rand(120) + is_kept * 0.1 if is_weighted else None
    if is_weighted:
        weights[:10] = 0  # some of the hidden edges could not be drawn anyway
    (sample,) = LinkLoader(gnn.Graph(edges, 30), pairs, [-1, -1], negatives=0, weights=weights)
    rest, (subgraph, ids) = gnn.Graph(edges[:, is_kept], 30), sample.subgraph()
    for run in (
        lambda: model(x[sample.nodes], sample.blocks, edge_attr=z),
        lambda: model(x[sample.nodes], pickle.loads(pickle.dumps(sample)).blocks, edge_attr=z),
        lambda: model(x[sample.nodes], subgraph, edge_attr=rows_of(z, ids))[: len(sample.seeds)],
    ):
        assert_same(
            run,
            lambda: model(x, rest, edge_attr=rows_of(z, is_kept))[sample.seeds],
            [x, *model.parameters()],
        )


@pytest.mark.parametrize(
    ("degree", "fanout", "hidden", "weights"),
    [
        (3, 1, [0], None),
        (3, 2, [1], None),
        (8, 3, [0, 3, 4], None),
        (23, 18, [1, 2, 22], None),
        (3, 1, [1], [1.0, 9.0, 3.0]),
        (7, 2, [0, 1, 4], [5.0, 0.0, 1.0, 0.0, 9.0, 2.0, 4.0]),
        (7, 3, [3, 6], [1.0, 2.0, 0.5, 9.0, 3.0, 1.0, 9.0]),
    ],
)
def test_draws_are_among_the_edges_that_are_not_hidden(degree, fanout, hidden, weights):
    count = 3000
    graph, seeds = stars(count, degree)
    pairs = torch.cartesian_prod(seeds, torch.tensor(hidden)).T
    repeated = None if weights is None else torch.tensor(weights).repeat(count)
    (sample,) = LinkLoader(
        graph, pairs, [fanout], pairs.shape[1], negatives=0, weights=repeated, seed=0
    )
    (block,) = sample.blocks
    assert torch.equal(graph.edge_index[:, block.edge_ids], block.nodes[block.edge_index])
    assert block.in_degree()[len(hidden) :].tolist() == [fanout] * count
    drawn = block.nodes[block.edge_index[0]].view(count, fanout).sort().values
    if weights is None:
        rest = [node for node in range(degree) if node not in hidden]
        chances = dict.fromkeys(
            itertools.combinations(rest, fanout), 1 / math.comb(len(rest), fanout)
        )
    else:
        chances = chances_of([w * (node not in hidden) for node, w in enumerate(weights)], fanout)
    assert_follows(drawn, chances)


@pytest.mark.parametrize("fanout", [2, -1])
def test_an_untrained_gcn_cannot_tell_random_edges_from_non_edges(fanout):
    graph = gnn.Graph.from_networkx(networkx.gnm_random_graph(2000, 6000, seed=0))
    layer, scores, labels = unit_gcn().requires_grad_(False), [], []
    for sample in LinkLoader(graph, None, [fanout], 128, shuffle=True):
        first, second = layer(torch.ones(len(sample.nodes), 1), sample.blocks[0])[sample.pairs]
        scores.append(first * second)
        labels.append(sample.labels)
    assert abs(roc_auc_score(torch.cat(labels), torch.cat(scores)) - 0.5) < 0.02


def test_held_out_links_leave_the_graph_both_ways():
    edges = random_edges(30, 30, 300)
    split = split_links(gnn.Graph(edges, 30))
    train, val, test, kept, every = (
        {frozenset(pair) for pair in part.T.tolist() if pair[0] != pair[1]}
        for part in (*split[1:], split.graph.edge_index, edges)
    )
    assert kept == train == every - val - test
    assert len(val) + len(test) == split.val.shape[1] + split.test.shape[1] == len(val | test)


@pytest.mark.parametrize(
    "shape",
    [
        networkx.cycle_graph(8),
        networkx.star_graph(9),
        networkx.gnm_random_graph(12, 44, seed=0),  # every non-edge is needed
        networkx.gnm_random_graph(9, 16, seed=0, directed=True),
    ],
    ids=["ring", "star", "dense", "directed"],
)
def test_held_out_negatives_are_different_non_edges(shape):
    graph, free = gnn.Graph.from_networkx(shape), networkx.complement(shape.to_undirected())
    for seed in range(30):
        split = split_links(graph, (0.5, 0.25, 0.25), seed)
        val, test = split.negatives(seed)
        assert (val.shape, test.shape) == (split.val.shape, split.test.shape)
        found = as_sets(val) + as_sets(test)
        assert len(set(found)) == len(found)
        assert set(found) <= set(map(frozenset, free.edges))
        assert torch.equal(val, split.negatives(seed)[0])


def test_held_out_negatives_start_where_their_edges_do():
    split = split_links(gnn.Graph(torch.randint(300, (2, 900)), 300))
    for edges, negatives in zip(split[2:], split.negatives(), strict=True):
        assert torch.equal(edges[0], negatives[0])
    complete = split_links(gnn.Graph.from_networkx(networkx.complete_graph(6)))
    with pytest.raises(ValueError, match="3 held-out pairs need as many non-edges"):
        complete.negatives()


def test_one_seed_gives_other_sources_other_partners():
    graph = gnn.Graph([[0], [1]], 10_000)
    first, second = (non_edges(graph, torch.arange(50) + start, seed=0)[1] for start in (0, 50))
    assert (first != second).all()


def test_a_pair_to_learn_is_no_negative_even_if_the_graph_lacks_it():
    graph, pairs = gnn.Graph([[0], [1]], 6), torch.tensor([[0, 0, 4], [2, 3, 0]])
    first, *_ = LinkLoader(graph, pairs, [1], batch_size=1, negatives=30)
    assert first.seeds[first.pairs[1]].tolist() == [2] + [5] * 30


def test_non_edges_of_a_nearly_complete_graph():
    graph = gnn.Graph([[0] * 198, [*range(1, 199)]], 200)
    assert non_edges(graph, torch.zeros(5).long())[1].tolist() == [199] * 5
    with pytest.raises(ValueError, match="node 0 is joined to all"):
        non_edges(gnn.Graph([[0], [1]]), [0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seeds": [3]}, "seeds must be from 0 to 2, not 3"),
        ({"seeds": [-1]}, "not -1"),
        ({"fanouts": []}, "fanouts needs"),
        ({"weights": torch.tensor([1.0, -1])}, "edge 1 has weight -1"),
        ({"weights": torch.ones(3)}, "for 2 edges"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        NeighborLoader(gnn.Graph([[0, 1], [1, 2]]), **options)
