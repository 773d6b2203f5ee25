"""Large graphs are visited by community once they have been used a few times."""

import gc
import pickle
import weakref

import pytest
import torch
from torch.testing import assert_close

import graphnn as gnn
from graphnn.graph import locality
from graphnn.graph.lookup import as_graph

NODES, EDGES, WIDTH = 40_000, 500_000, 128


def communities(size=400, inside=0.85, hubs=False):
    """Edges with shuffled ids. The last nodes have none."""
    generator = torch.Generator().manual_seed(0)
    sources, targets = torch.randint(NODES - size, (2, EDGES), generator=generator)
    is_inside = torch.rand(EDGES, generator=generator) < inside
    sources = torch.where(is_inside, targets // size * size + sources % size, sources)
    if hubs:
        targets[:3000], targets[3000:4100], sources[5000:8000] = 7, 20_000, 900
    return torch.randperm(NODES, generator=generator)[torch.stack([sources, targets])]


def use(graph, times=locality.FREE_PASSES + 1, width=WIDTH):
    for _ in range(times):
        gnn.propagate(graph, src=torch.ones(NODES, width))


def is_ordered(graph):
    return graph.has_form("ordered") and graph.derive("ordered", None) is not None


@pytest.mark.parametrize(("size", "num_edges"), [(400, EDGES), (2000, EDGES // 2)])
def test_the_order_brings_communities_together(size, num_edges):
    graph = gnn.Graph(communities(size)[:, :num_edges], NODES)
    nodes = locality.by_community(graph.csr())
    assert torch.equal(nodes.sort().values, torch.arange(NODES).int())
    sources, targets = nodes.argsort()[graph.edge_index]
    assert ((sources - targets).abs() < size).float().mean() > 0.7


def test_an_ordered_graph_gives_the_sums_of_its_edges():
    edges = communities(hubs=True)
    graph, x = gnn.Graph(edges, NODES), torch.randint(9, (NODES, WIDTH)).float()
    use(graph)
    matrix = torch.sparse_coo_tensor(
        edges.flip(0), torch.ones(EDGES), (NODES, NODES), check_invariants=True
    )
    for view, product in ((graph, matrix), (graph.reversed(), matrix.T)):
        assert torch.equal(gnn.propagate(view, src=x), product @ x)
        assert is_ordered(view)


@pytest.mark.parametrize(
    "make",
    [
        lambda: gnn.nn.GCNConv(8, WIDTH),
        lambda: gnn.nn.GATConv(8, WIDTH // 4, heads=4, dropout=0.3),  # copies its sources
        lambda: gnn.nn.GATv2Conv(8, WIDTH // 4, heads=4),  # sums a gradient over all targets
    ],
)
def test_results_keep_their_bits(make):
    layer, graph = make(), gnn.Graph(communities(hubs=True), NODES)
    x, grad = torch.randn(NODES, 8, requires_grad=True), torch.randn(NODES, WIDTH)
    looped = graph.with_self_loops()

    def step():
        torch.manual_seed(0)
        out = layer(x, graph)
        return out, torch.autograd.grad(out, [x, *layer.parameters()], grad)

    first = step()
    assert not is_ordered(looped)
    use(looped)
    assert_close(step(), first, rtol=0, atol=0)
    assert is_ordered(looped)


def test_edge_data_stays_in_the_callers_order():
    edges = communities(hubs=True)
    graph = gnn.Graph(edges, NODES)
    x = torch.randint(9, (NODES, 16)).float()
    weights = torch.randint(9, (EDGES, 1)).float().requires_grad_()
    use(graph)
    out = gnn.propagate(graph, lambda src, dst, edge: src * edge, src=x, edge=weights)
    assert torch.equal(out, torch.zeros_like(x).index_add(0, edges[1], x[edges[0]] * weights))
    out.sum().backward()
    assert torch.equal(weights.grad, x.sum(1, keepdim=True)[edges[0]])
    assert is_ordered(graph)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_sources_of_any_type_are_gathered(dtype):
    graph, rows = gnn.Graph(communities(), NODES), torch.randn(NODES, 3, 5).to(dtype)
    use(graph)
    ordered = locality.ordered(graph, 0)
    found = ordered.gathered(rows)[ordered.renumbered.neighbour]
    assert torch.equal(found, rows[ordered.segments.neighbour])


def test_only_graphs_that_gain_are_ordered():
    once, narrow = (gnn.Graph(communities(), NODES) for _ in range(2))
    use(once, locality.FREE_PASSES)
    use(narrow, width=16)
    assert not once.has_form("communities") and not narrow.has_form("communities")

    targets = torch.arange(EDGES) % NODES
    local = torch.stack([(targets + torch.randint(99, (EDGES,))) % NODES, targets])
    for edges in (communities(inside=0), local):
        graph = gnn.Graph(edges, NODES)
        use(graph)
        assert graph.has_form("communities") and not is_ordered(graph)


def test_raw_edges_are_ordered_too():
    edges = communities()
    use(edges)
    assert is_ordered(as_graph(edges, NODES))


def test_the_order_replaces_the_sorted_edges_and_stays_out_of_pickles():
    graph = gnn.Graph(communities(), NODES)
    before, size = [part.clone() for part in graph.csr()], len(pickle.dumps(graph))
    sources = weakref.ref(graph.csr().neighbour)
    with torch.inference_mode():
        use(graph)
    assert is_ordered(graph) and sources() is None
    assert_close([*graph.csr()], before)
    assert len(pickle.dumps(graph)) < 1.01 * size

    gc.disable()
    try:
        nodes = weakref.ref(graph.derive("communities", None))
        del graph
        assert nodes() is None
    finally:
        gc.enable()
