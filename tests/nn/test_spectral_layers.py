"""GraphConv, LGConv and ChebConv, against dense formulas and PyG."""

import pytest
import torch
import torch_geometric.nn as pyg
from helpers import assert_same, leaf, random_edges
from torch.testing import assert_close

import graphnn as gnn

NODES, EDGES = 9, 50
BUILDS = {
    "graph": lambda nn, **options: nn.GraphConv(3, 5, **options),
    "graph narrow": lambda nn, **options: nn.GraphConv(3, 2, **options),
    "light": lambda nn, **options: nn.LGConv(**options),
    "cheb": lambda nn, K=4, **options: nn.ChebConv(3, 5, K, **options),
    "cheb narrow": lambda nn, K=4, **options: nn.ChebConv(3, 2, K, **options),
}


def twins(name, **options):
    ours, theirs = (BUILDS[name](library, **options).double() for library in (gnn.nn, pyg))
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def weights(count=EDGES):
    return (torch.rand(count).double() + 0.1).requires_grad_()


def root(degree):
    return torch.where(degree > 0, degree.clamp(min=1e-30).rsqrt(), 0.0)


def formula(layer, x, edges, weight):
    a = x.new_zeros(len(x), len(x)).index_put((edges[1], edges[0]), weight, accumulate=True)
    if isinstance(layer, gnn.nn.GraphConv):
        return a @ x @ layer.lin_rel.weight.T + layer.lin_rel.bias + x @ layer.lin_root.weight.T
    if isinstance(layer, gnn.nn.LGConv):
        return root(a.sum(1))[:, None] * a * root(a.sum(1)) @ x
    a = a - a.diag().diag()
    scaled = -root(a.sum(0))[:, None] * a * root(a.sum(0))
    terms = [x, scaled @ x]
    while len(terms) < len(layer.lins):
        terms.append(2 * scaled @ terms[-1] - terms[-2])
    return layer.bias + sum(t @ lin.weight.T for t, lin in zip(terms, layer.lins, strict=True))


@pytest.mark.parametrize("name", BUILDS)
@pytest.mark.usefixtures("route", "short_segments")
def test_equals_its_formula(name):
    layer = twins(name)[0]
    for nodes, count in (NODES, EDGES), (3, 0), (0, 0):
        x, w = leaf(nodes, 3), weights(count)
        edges = random_edges(nodes, nodes, count) if count else torch.zeros(2, 0).long()
        graph, leaves = gnn.Graph(edges, nodes), [x, w, *layer.parameters()]
        for given, used in (w, w), (None, torch.ones_like(w)):
            assert_same(
                lambda x=x, g=graph, w=given: layer(x, g, w),
                lambda x=x, e=edges, w=used: formula(layer, x, e, w),
                leaves,
            )


CHEB = [
    {"K": 1},
    {"K": 2, "bias": False},
    {"normalization": "rw"},
    {"normalization": None},
    {"aggr": "mean", "flow": "target_to_source"},
]
CASES = [
    *[("graph", {"aggr": aggr}) for aggr in ("mean", "max")],
    *[("graph narrow", {"aggr": aggr, "flow": "target_to_source"}) for aggr in ("mean", "max")],
    ("light", {}),
    ("light", {"normalize": False}),
    ("light", {"flow": "target_to_source"}),
    *[(name, options) for name in ("cheb", "cheb narrow") for options in CHEB],
]


@pytest.mark.parametrize(("name", "options"), CASES, ids=str)
@pytest.mark.parametrize("count", [EDGES, 300])
def test_equals_pyg(name, options, count):
    ours, theirs = twins(name, **options)
    ring = torch.stack([torch.arange(NODES), torch.arange(NODES).roll(1)])  # no degree is 0
    edges = torch.cat([random_edges(NODES, NODES, count - NODES), ring], 1)
    for x, w in (leaf(NODES, 3), None), (leaf(2, NODES, 3), weights(count)):
        leaves = [x] if w is None else [x, w]
        assert_same(
            *(lambda f=layer, x=x, w=w: f(x, edges, w) for layer in (ours, theirs)),
            *([*leaves, *layer.parameters()] for layer in (ours, theirs)),
        )


def test_cheb_takes_a_largest_eigenvalue_for_each_graph():
    ours, theirs = twins("cheb", normalization=None)
    big = gnn.batch([gnn.Graph(random_edges(4, 4, 9), 4), gnn.Graph([], 0), gnn.chain(3)])
    x, edges, largest = leaf(7, 3), big.edge_index, weights(3)
    for arguments in (big, None, None), (edges, None, big.graph_index):
        assert_same(
            lambda arguments=arguments: ours(x, *arguments, largest),
            lambda: theirs(x, edges, None, big.graph_index, largest),
            [x, largest],
        )
    assert_close(ours(x, big, lambda_max=3.0), theirs(x, edges, lambda_max=3.0))
    with pytest.raises(ValueError, match="as many graphs"):
        ours(x, edges, lambda_max=largest)


@pytest.mark.parametrize("normalization", ["sym", "rw", None])
def test_cheb_is_finite_where_a_degree_is_zero(normalization):
    layer, x = twins("cheb", normalization=normalization)[0], leaf(2, 3)
    w = torch.zeros(2).double().requires_grad_()
    out = layer(x, torch.tensor([[0, 1], [1, 0]]), w)
    assert all(t.isfinite().all() for t in (out, *torch.autograd.grad(out.sum(), [x, w])))


@pytest.mark.parametrize("name", ["graph", "cheb"])
def test_takes_sparse_features_and_half_precision(name):
    layer, x = twins(name)[0].float(), torch.randn(NODES, 3).relu()
    edges, w = random_edges(NODES, NODES, EDGES), torch.rand(EDGES)
    expected = layer(x, edges, w)
    assert_close(layer(x.to_sparse(), edges, w), expected, atol=1e-4, rtol=1e-4)
    assert_close(layer.half()(x.half(), edges, w), expected.half(), atol=0.1, rtol=0.01)


@pytest.mark.parametrize("name", ["graph", "cheb"])
def test_compiles_whole_and_exports(name):
    layer, x, edges = twins(name)[0], leaf(NODES, 3), random_edges(NODES, NODES, EDGES)
    compiled, w = torch.compile(layer, fullgraph=True, backend="aot_eager"), weights()
    for more in [], [w]:
        assert_same(*(lambda f=f, m=more: f(x, edges, *m) for f in (compiled, layer)), [x, w])
        program = torch.export.export(layer, (x, edges, *more)).module()
        assert_close(program(x, edges.flip(0), *more), layer(x, edges.flip(0), *more))


@pytest.mark.parametrize("options", [{"K": 0}, {"normalization": "row"}, {"aggr": "max"}], ids=str)
def test_cheb_refuses(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        BUILDS["cheb"](gnn.nn, **options)
