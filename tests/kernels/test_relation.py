"""The per-relation product and the layout moves, at the sizes where their blocks end."""

import pytest
import torch
from helpers import assert_same, leaf, random_edges, with_gradients
from hypothesis import given
from hypothesis import strategies as st

import graphnn as gnn
from graphnn import messages
from graphnn.graph.relations import group_by_relation
from graphnn.kernels.cpu_only.sites import cpu, reference


def by_hand(edges, count, x, weight, relations, scale):
    matrices = torch.stack([torch.block_diag(*blocks) for blocks in weight])
    out = x.new_zeros(count, *x.shape[1:-1], matrices.shape[2])
    for relation, matrix in enumerate(matrices):
        chosen = relations == relation
        sent = (x[edges[0, chosen]] @ matrix) * scale[chosen].view(-1, *[1] * (x.dim() - 1))
        out = out.index_add(0, edges[1, chosen], sent)
    return out


def check(nodes, num_edges, batch, shape, dtype, tolerance):
    edges, relations = (
        random_edges(nodes, nodes + 1, num_edges),
        torch.randint(shape[0], (num_edges,)),
    )
    graph, scale = gnn.Graph(edges, (nodes, nodes + 1)), torch.rand(num_edges) / 8
    x, weight = leaf(nodes, *batch, shape[1] * shape[2], dtype=dtype), leaf(*shape, dtype=dtype)
    bias = leaf(*batch, shape[1] * shape[3], dtype=dtype)
    message = messages.Relational(weight)
    found = with_gradients(
        lambda: gnn.propagate(graph, message, src=x, edge=(relations, scale), plus=bias),
        [x, weight, bias],
    )
    wide = [t.detach().double().requires_grad_() for t in (x, weight, bias)]
    expected = with_gradients(
        lambda: by_hand(edges, nodes + 1, *wide[:2], relations, scale) + wide[2], wide
    )
    for ours, exact in zip(found, expected, strict=True):
        assert ours.dtype == dtype
        assert (ours - exact).abs().max() <= tolerance * exact.abs().max()


SHAPES = [
    (3, 1, 1, 1),
    (2, 139, 1, 1),
    (3, 2, 7, 3),
    (2, 1, 17, 33),
    (2, 1, 133, 129),
    (1, 2, 270, 8),
]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("batch", [(), (7,)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-13), (torch.float32, 1e-5)])
def test_awkward_sizes(shape, batch, dtype, tolerance):
    check(301, 2000, batch, shape, dtype, tolerance)


def like_an_image(nodes, count):
    """Most targets have one edge of each relation. Some lack one, and some have one twice."""
    targets, relations = torch.cartesian_prod(torch.arange(nodes), torch.arange(count)).T
    chosen = torch.randperm(nodes * count)
    chosen = torch.cat([chosen[5:], chosen[-3:]])
    edges = torch.stack([torch.randint(nodes, chosen.shape), targets[chosen]])
    return gnn.Graph(edges, nodes, relations=relations[chosen])


WIDTHS = st.integers(1, 60) | st.sampled_from([72, 128, 145, 193, 256])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@given(st.sampled_from([2, 9, 11]), st.integers(1, 2), WIDTHS, WIDTHS, st.sampled_from([1, 3, 7]))
def test_any_widths_on_complete_tiles_and_others(kernels, dtype, count, parts, inner, width, batch):
    """Small whole numbers add up exactly, in any order."""
    graph = like_an_image(77, count)
    groups = group_by_relation(graph, graph.relation_ids(), count, batch)
    assert 0 < groups.num_complete_tiles < groups.num_tiles
    shapes = (77, batch, parts * inner), (count, parts, inner, width), (batch, parts * width)
    x, weight, bias = leaves = [
        torch.randint(-3, 4, s, dtype=dtype).requires_grad_() for s in shapes
    ]
    grad = torch.randint(-3, 4, (77, batch, parts * width), dtype=dtype)
    found = gnn.propagate(graph, messages.Relational(weight), src=x, plus=bias)
    ones = torch.ones(graph.num_edges)
    expected = by_hand(graph.edge_index, 77, x, weight, graph.relation_ids(), ones) + bias
    results = [(out, *torch.autograd.grad(out, leaves, grad)) for out in (found, expected)]
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@given(st.integers(1, 3), st.integers(1, 140), st.integers(1, 300), st.floats(0.3, 1))
def test_moves_copy_exactly(dtype, samples, width, area, share):
    planes = torch.randn(samples, width, area).to(dtype)
    places = (torch.rand(samples * area) < share).nonzero().flatten()
    swapped = places.clone()  # a run's ends do not show what lies between them
    swapped[2:4] = places[2:4].flip(0)
    for chosen in (None, places, swapped):
        expected = reference.to_rows(planes, chosen)
        rows, back = planes.new_zeros(expected.shape), torch.zeros_like(planes)
        cpu.move(True, chosen, planes, rows)
        cpu.move(False, chosen, back, rows)
        assert torch.equal(rows, expected)
        assert torch.equal(back, reference.to_planes(rows, chosen, samples, area))


@pytest.mark.parametrize("shape", [(2, 37, 1, 1), (2, 2, 19, 35)])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
def test_each_route_and_type(route, shape, dtype):
    check(9, 25, (5,), shape, dtype, torch.finfo(dtype).eps * (2 if dtype.itemsize == 2 else 16))


@pytest.mark.parametrize("route", ["numba", "triton"], indirect=True)
def test_nan_reaches_its_targets_only(route):
    graph = gnn.Graph([[0, 1, 2], [1, 2, 3]], 4, relations=[0, 1, 0])
    x = torch.ones(4, 6).index_put((torch.tensor(1), torch.tensor(0)), torch.tensor(torch.nan))
    out = gnn.propagate(graph, messages.Relational(torch.ones(2, 2, 3, 5)), src=x)
    assert out.isnan().nonzero().tolist() == [[2, column] for column in range(5)]


def test_every_order_of_derivative():
    graph = gnn.Graph(random_edges(4, 4, 12), 4, relations=torch.randint(2, (12,)))
    x, weight, bias = leaf(4, 4), leaf(2, 2, 2, 3), leaf(6)

    def run(x, weight, bias):
        return gnn.propagate(graph, messages.Relational(weight), "mean", src=x, plus=bias).sin()

    inputs = x, weight, bias
    assert torch.autograd.gradcheck(run, inputs, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(run, inputs)
    hessian = torch.func.hessian(lambda *inputs: run(*inputs).sum(), (0, 1))
    torch.testing.assert_close(hessian(*inputs), gnn.backend("reference")(hessian)(*inputs))


@pytest.mark.parametrize("samples", [(), (3,)])
def test_large_images_repeat_on_any_threads(samples):
    conv, x = gnn.nn.Conv2d(70, 70, 3, padding=1).double(), leaf(3, 70, 23, 29)
    mask = torch.rand(*samples, 23, 29) < 0.6
    grid, present = gnn.Grid((23, 29), mask), mask.view(-1, 1, 23, 29)

    @gnn.backend("sparse")
    def run():
        return conv(grid.signal(x)).dense()

    assert_same(run, lambda: torch.nn.Conv2d.forward(conv, x * present) * present, [x, conv.weight])
    threads, found = torch.get_num_threads(), []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            found.append(with_gradients(run, [x, conv.weight]))
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(*found, rtol=0, atol=0)
