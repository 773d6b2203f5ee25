import math

import pytest
import torch
import torch_geometric.nn as pyg
from helpers import assert_same, leaf, random_edges
from torch.testing import assert_close

import graphnn as gnn

SIZES = [0, 5, 1, 0, 8, 0]


def graphs():
    return gnn.batch(gnn.Graph(random_edges(n, n, 3 * n) if n else [], n) for n in SIZES)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"ratio": 0.3, "multiplier": 2.0, "nonlinearity": "sigmoid"},
        {"ratio": 3, "nonlinearity": torch.sin},
        {"min_score": 0.15},
        {"min_score": 0.99, "ratio": None},
    ],
)
@pytest.mark.usefixtures("route")
def test_equals_pyg(options):
    ours, theirs = (nn.TopKPooling(3, **options).double() for nn in (gnn.nn, pyg))
    ours.load_state_dict(theirs.state_dict())
    big, x, z = graphs(), leaf(14, 3), leaf(42, 2)
    edges, index = big.edge_index, big.graph_index
    for more in [], [z, index], [None, index[torch.randperm(14)], leaf(14, 3)]:
        assert_close(tuple(ours(x, edges, *more)), theirs(x, edges, *more))
    assert_same(
        lambda: ours(x, big).x,
        lambda: theirs(x, edges, batch=index)[0],
        *([x, *layer.parameters()] for layer in (ours, theirs)),
    )


def test_a_batch_stays_a_batch_with_its_relations_and_empty_graphs():
    big, x, layer = graphs(), leaf(14, 3), gnn.nn.TopKPooling(3).double()
    kinds = torch.randint(4, (42,))
    out = layer(x, gnn.Batch(gnn.Graph(big.edge_index, 14, relations=kinds), SIZES), kinds)
    assert out.edge_index.membership().in_degree().tolist() == [math.ceil(n / 2) for n in SIZES]
    assert torch.equal(out.edge_index.relations, out.edge_attr)
    assert torch.equal(
        out.edge_index.edge_index, layer(x, big.edge_index, None, big.graph_index)[1]
    )

    p = layer.select.weight[0]
    score = (x @ p / p.norm()).tanh()
    best = [
        part.sort(descending=True)[0][: math.ceil(len(part) / 2)] for part in score.split(SIZES)
    ]
    assert_close(out.x, x[out.perm] * torch.cat(best)[:, None])


@pytest.mark.parametrize("options", [{}, {"min_score": 0.9}])
@pytest.mark.parametrize("nodes", [0, 3])
def test_no_edges_no_nodes_and_ties(options, nodes):
    out = gnn.nn.TopKPooling(2, **options)(torch.ones(nodes, 2), gnn.Graph([], nodes))
    assert out.perm.tolist() == [0, 1, 2][: nodes if options else math.ceil(nodes / 2)]
    assert (out.edge_index.num_nodes, out.edge_index.num_edges) == (len(out.x), 0)


def test_counts_are_right_in_half_precision():
    layer, x = gnn.nn.TopKPooling(2).bfloat16(), torch.randn(1001, 2).bfloat16()
    assert len(layer(x, gnn.Graph([], 1001)).x) == 501


def test_compiles_whole():
    big, x, layer = graphs(), leaf(14, 3), gnn.nn.TopKPooling(3).double()
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    given = big.edge_index, None, big.graph_index
    assert_same(lambda: compiled(x, *given)[0], lambda: layer(x, *given)[0], [x])


def test_refuses_what_does_not_fit():
    with pytest.raises(ValueError, match="ratio"):
        gnn.nn.TopKPooling(3, 0)
    layer, x = gnn.nn.TopKPooling(3), torch.randn(14, 3)
    with pytest.raises(ValueError, match="edge_attr"):
        layer(x, graphs(), torch.ones(5))
    with pytest.raises(ValueError, match="takes 3 features"):
        layer(x[:, :2], graphs())
