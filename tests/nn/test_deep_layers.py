"""GCNII's and APPNP's layers against PyG, and the directed MPNN against its equation."""

import pytest
import torch
import torch_geometric.nn as pyg
from helpers import assert_same, leaf, random_edges

import graphnn as gnn

CASES = [
    ("GCN2Conv", (3, 0.2), {}),
    ("GCN2Conv", (3, 0.1, 0.5, 2), {"shared_weights": False, "add_self_loops": False}),
    ("GCN2Conv", (3, 0.1, 1.5, 1), {"normalize": False}),
    ("APPNP", (3, 0.15), {}),
    ("APPNP", (2, 0.1), {"add_self_loops": False}),
]


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(("name", "arguments", "options"), CASES)
def test_like_pyg(route, name, arguments, options, is_weighted):
    ours, theirs = (getattr(nn, name)(*arguments, **options).double() for nn in (gnn.nn, pyg))
    ours.load_state_dict(theirs.state_dict())
    edges, features = (
        random_edges(9, 9, 40).unique(dim=1),
        [leaf(9, 3) for _ in range(1 + (name != "APPNP"))],
    )
    weight = torch.rand(edges.shape[1], dtype=torch.float64) if is_weighted else None
    assert_same(
        lambda: ours(*features, edges, weight), lambda: theirs(*features, edges, weight),
        [*features, *ours.parameters()], [*features, *theirs.parameters()],
    )  # fmt: skip


def test_dropped_edges_are_right_on_average():
    graph, layer = (
        gnn.batch([gnn.Graph([[0, 1], [1, 0]])] * 4000),
        gnn.nn.APPNP(1, 0.1, dropout=0.5),
    )
    out = layer(torch.ones(8000, 1), graph)
    assert out.std() > 0.3
    assert abs(out.mean() - 1) < 0.03


def test_directed_mpnn_is_its_equation(route):
    bonds = [(0, 1), (1, 2), (2, 0), (2, 3)]
    edges = bonds + [bond[::-1] for bond in reversed(bonds)]
    model, x, z = gnn.models.DMPNN(3, 5, 3, 2, edge_dim=2).double(), leaf(5, 3), leaf(8, 2)

    def by_hand():
        start = {
            (j, i): model.from_atom(x[j]) + model.from_bond(z[e]) for e, (j, i) in enumerate(edges)
        }
        h, zero = {edge: state.relu() for edge, state in start.items()}, x.new_zeros(5)
        for _ in range(2):
            heard = {
                (j, i): sum((h[k, t] for k, t in edges if t == j and k != i), zero)
                for j, i in edges
            }
            h = {edge: (start[edge] + model.step(heard[edge])).relu() for edge in edges}
        arrived = torch.stack([sum((h[e] for e in edges if e[1] == i), zero) for i in range(5)])
        return model.head((model.own(x) + model.from_bonds(arrived)).relu().mean(0, keepdim=True))

    assert_same(lambda: model(x, torch.tensor(edges).T, z), by_hand, [x, z, *model.parameters()])
    with pytest.raises(ValueError, match="needs an opposite"):
        model(x, torch.tensor(bonds).T, z[:4])
