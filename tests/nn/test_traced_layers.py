import pytest
import torch
from helpers import assert_same, leaf, random_edges
from torch import nn
from torch_geometric import nn as pyg
from torch_geometric.nn.models import schnet

import graphnn as gnn

EVERY = ["sum", "mean", "min", "max", "var", "std"]
SCALERS = ["identity", "amplification", "attenuation", "linear", "inverse_linear"]
FUSED = "generated"
DEGREES = torch.tensor([1, 2, 3, 2])


def network(*widths):
    return nn.Sequential(
        nn.Linear(*widths[:2]), nn.Tanh(), *([nn.Linear(*widths[1:])] if widths[2:] else [])
    )


CASES = {  # the class, its arguments, the shapes of its edge data, and how its message runs
    "edge": ("EdgeConv", lambda: [network(8, 4)], {}, [], FUSED),
    "deep edge": ("EdgeConv", lambda: [network(8, 5, 3), "max"], {}, [], "chunks"),
    "deep mean": ("EdgeConv", lambda: [network(8, 5, 3), "mean"], {}, [], FUSED),
    "gated": ("ResGatedGraphConv", lambda: [4, 4], {}, [], FUSED),
    "gated edges": ("ResGatedGraphConv", lambda: [4, 4], {"edge_dim": 2}, [(2,)], FUSED),
    "crystal": ("CGConv", lambda: [4, 2], {"batch_norm": True}, [(2,)], FUSED),
    "pna": ("PNAConv", lambda: [4, 4, EVERY, SCALERS, DEGREES], {"train_norm": True}, [], FUSED),
    "pna towers": (
        "PNAConv", lambda: [4, 6, ["max", "std"], SCALERS[:2], DEGREES, 2, 2, 2, 2, True],
        {}, [(2,)], "chunks",
    ),
    "schnet": ("CFConv", lambda: [4, 3, 4, network(3, 4), 5.0], {}, [(), (3,)], FUSED),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_equals_pyg(name, small_chunks):
    kind, arguments, options, shapes, how = CASES[name]
    ours = getattr(gnn.nn, kind)(*arguments(), **options).double()
    theirs = getattr(schnet if kind == "CFConv" else pyg, kind)(*arguments(), **options).double()
    ours.load_state_dict(theirs.state_dict())
    edges = random_edges(7, 7, 60).unique(dim=1)
    x, *data = leaf(7, 4), *(leaf(edges.shape[1], *shape) for shape in shapes)
    named = dict(theirs.named_parameters())
    assert_same(
        lambda: ours(x, edges, *data), lambda: theirs(x, edges, *data),
        [x, *data, *ours.parameters()],
        [x, *data, *(named[key] for key, _ in ours.named_parameters())],
    )  # fmt: skip
    assert all(how in step.why for step in gnn.explain(ours, x, edges, *data) if step.graph)


def test_egnn_is_its_equation_and_equivariant(small_chunks):
    layer, (j, i) = gnn.nn.EGNNConv(4, 6, edge_dim=1).double(), random_edges(7, 7, 40)
    nn.init.normal_(layer.phi_p[2].weight)
    x, pos, z, edges = leaf(7, 4), leaf(7, 3), leaf(40, 1), torch.stack([j, i])

    def by_hand():
        gap, into = pos[i] - pos[j], nn.functional.one_hot(i, 7).T.double()
        m = layer.phi_e(torch.cat([x[i], x[j], gap.norm(dim=1, keepdim=True) ** 2, z], 1))
        moves = into @ (gap * layer.phi_p(m)) / into.sum(1, keepdim=True).clamp(min=1)
        return torch.cat([x + layer.phi_h(torch.cat([x, into @ m], 1)), pos + moves], 1)

    assert_same(
        lambda: torch.cat(layer(x, edges, pos, z), 1), by_hand, [x, pos, z, *layer.parameters()]
    )
    turn, (h, moved) = torch.linalg.qr(torch.randn(3, 3).double())[0], layer(x, edges, pos, z)
    torch.testing.assert_close(layer(x, edges, pos @ turn + 5, z), (h, moved @ turn + 5))


@pytest.mark.parametrize("copies", [1, 100])  # in plain torch, and fused
@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([10_000, 10_001, 10_002], torch.float32),
        ([1e5, 1e5 + 1, 1e5 + 1], torch.float32),
        ([10_000.1] * 3, torch.float32),
        ([299, 300, 301], torch.float16),
        ([-500, 0, 500], torch.float16),
        ([256, 258, 258], torch.bfloat16),
    ],
)
def test_pnas_deviation_of_large_values(values, dtype, copies):
    layer = gnn.nn.PNAConv(1, 1, ["std"], ["identity"], DEGREES)
    layer.pre_nns[0][0].weight.data = torch.tensor([[0.0, 1.0]])  # the message is x_j
    layer.pre_nns[0][0].bias.data.zero_()
    layer.post_nns[0], layer.lin = nn.Identity(), nn.Identity()
    x = torch.tensor([*values, 0], dtype=dtype).unsqueeze(1).requires_grad_()
    edges = torch.tensor([[0, 1, 2], [3, 3, 3]]).repeat(1, copies)
    found, exact = layer.to(dtype)(x, edges)[3, 1], x[:3].double().std(correction=0)
    torch.testing.assert_close(found, exact.to(dtype))
    torch.testing.assert_close(*(torch.autograd.grad(std, x) for std in (found, exact)))


def test_schnet_sends_nothing_from_beyond_its_cutoff():
    layer, edges = gnn.nn.CFConv(4, 3, 4, network(2, 4), 5.0), torch.tensor([[0, 1, 2], [1, 2, 0]])
    out = layer(torch.randn(3, 4), edges, torch.tensor([5.1, 10.0, 4.0]), torch.randn(3, 2))
    assert out.any(1).tolist() == [True, False, False]
